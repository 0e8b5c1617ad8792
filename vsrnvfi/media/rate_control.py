"""Translates `--quality` into the constant-quality options of each family of encoders."""

import av

_DEFAULT_QUALITY = {"libx264": "14", "libx265": "16", "libvpx-vp9": "20"}
_RATE_CONTROL_OPTIONS = {"b", "crf", "cq", "qp", "qp_i", "qp_p", "global_quality"}
_QP_TO_LAMBDA = 118
_MAX_QP = 51


def choose_rate_control(codec: av.Codec, quality: str | None, user_options: dict[str, str]) -> dict[str, str]:
    """Return the options for constant quality, or none if `user_options` select the rate control."""
    if selected := sorted(user_options.keys() & _RATE_CONTROL_OPTIONS):
        # For libvpx and libaom, a CRF with a bitrate is the constrained-quality mode.
        if quality and not (selected == ["b"] and codec.name.startswith(("libvpx", "libaom"))):
            raise ValueError(f"--quality {quality} and --option {selected[0]} both set the rate control; pass one")
        if not quality:
            return {"b": "0"}
    if quality and not quality.replace(".", "", 1).isdecimal():
        raise ValueError(f"--quality {quality} does not suit {codec.name}; pass a number, where lower is better")
    options = _build_quality_options(codec, quality or _DEFAULT_QUALITY.get(codec.name, "18"))
    if quality and not options:
        raise ValueError(f"--quality {quality} does not suit {codec.name}, which takes none; use --option")
    return options and options | {"b": "0"}


def _build_quality_options(codec: av.Codec, quality: str) -> dict[str, str]:
    names = {option.name for option in av.CodecContext.create(codec).supported_options.private}
    match codec.name.rpartition("_")[2]:
        case "nvenc":
            return {"rc": "vbr", "cq": quality}
        case "qsv":
            return {"global_quality": quality}
        case "amf":
            return {"rc": "cqp"} | dict.fromkeys(sorted(names & {"qp_i", "qp_p", "qp_b"}), quality)
        case "videotoolbox":  # its scale is a percentage, where higher is better
            percentage = max(1, round(100 * (1 - float(quality) / _MAX_QP)))
            return {"flags": "+qscale", "global_quality": str(percentage * _QP_TO_LAMBDA)}
    return next(({name: quality} for name in ("crf", "cq", "qp") if name in names), {})
