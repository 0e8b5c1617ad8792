"""The results in the paper's tables."""

from typing import NamedTuple


class PublishedResult(NamedTuple):
    sample_count: int | None
    paper: tuple[float, float]
    """The PSNR in dB and the SSIM of the paper's model."""
    rife: tuple[float, float] | None
    """The same for RIFE_m, as the paper's authors retrained it."""
    note: str = ""


PUBLISHED = {
    "gopro": [PublishedResult(1500, (32.31, 0.951), (29.79, 0.925))],
    "adobe240": [PublishedResult(630, (33.32, 0.964), (29.81, 0.930))],
    "x4k": [
        PublishedResult(None, (31.97, 0.932), (28.70, 0.880), "trained on GoPro"),
        PublishedResult(None, (33.88, 0.946), (30.75, 0.914), "trained on X4K"),
    ],
    "vimeo": [PublishedResult(7824, (36.33, 0.975), (35.87, 0.974))],
    "ucf101": [PublishedResult(100, (33.25, 0.970), (32.64, 0.969))],
    "davis": [PublishedResult(2849, (28.84, 0.905), (27.75, 0.886))],
    "snu-film easy": [PublishedResult(310, (40.67, 0.991), (39.50, 0.990))],
    "snu-film medium": [PublishedResult(310, (37.36, 0.985), (35.46, 0.978))],
    "snu-film hard": [PublishedResult(310, (32.21, 0.955), (30.17, 0.936))],
    "snu-film extreme": [PublishedResult(234, (26.22, 0.877), (24.79, 0.854))],
}

TABLES = {
    1: ("gopro", ("gopro", "adobe240", "x4k")),
    2: ("x4k", ("x4k",)),
    3: ("vimeo", ("vimeo", "ucf101", "davis", "snu-film")),
    4: ("gopro", ("gopro", "adobe240")),
}
"""Maps each table to its recipe, which is named after its training set, and to its test sets."""

VARIANTS = {
    "trajectory=linear": {"gopro": (31.10, 0.937), "adobe240": (31.13, 0.942)},
    "trajectory=quadratic2": {"gopro": (32.07, 0.949), "adobe240": (33.20, 0.963)},
    "trajectory=quadratic3": {"gopro": (31.81, 0.946), "adobe240": (33.02, 0.962)},
    "trajectory=cubic": {"gopro": (32.01, 0.949), "adobe240": (33.09, 0.962)},
    "synthesis=range": {"gopro": (32.13, 0.950), "adobe240": (32.99, 0.962)},
    "synthesis=null": {"gopro": (32.17, 0.950), "adobe240": (32.99, 0.962)},
    "synthesis=unet": {"gopro": (32.17, 0.951), "adobe240": (33.15, 0.963)},
}
"""Maps each ablation's setting to its row of Table 4."""


def get_results(name: str, variant: str | None = None) -> list[PublishedResult]:
    """Return the published results on the test set `name`, for the full model or for an ablation `variant`."""
    if variant:
        return [PUBLISHED[name][0]._replace(paper=VARIANTS[variant][name], rife=None)]
    return PUBLISHED.get(name, [])
