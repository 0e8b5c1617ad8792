"""`python -m benchmarks.cuts`: measures scene-change detection on real footage."""

import random
from pathlib import Path

import typer
import vapoursynth as vs

import vsrnvfi as rnvfi
from benchmarks.clips import preload_clip
from vsrnvfi.media.source import open_video

app = typer.Typer(help=__doc__, add_completion=False)


def _detect_cuts(clip: vs.VideoNode, indices: range) -> list[int]:
    """Return those of `indices` that start a shot. At factor 1, detection runs and no frame is rendered."""
    output = rnvfi.Interpolate(clip.std.RemoveFrameProps(["_SceneChangePrev", "_SceneChangeNext"]), 1)
    return [n for n in indices if output.get_frame(n).props["_SceneChangePrev"]]


@app.command("list")
def list_cuts(clips: list[Path], step: int = 1) -> None:
    """Print the first frame of each new shot, with every `step`th frame kept."""
    for path in clips:
        clip = open_video(path).clip[::step]
        print(path.name, _detect_cuts(clip, range(1, clip.num_frames)), flush=True)


@app.command("joins")
def measure_synthetic_cuts(directory: Path, count: int = 200, seed: int = 0) -> None:
    """Splice random shots of a directory's files at 640 x 360, with every third pair dimmed to a tenth."""
    generator, paths, missed_pairs = random.Random(seed), sorted(directory.iterdir()), []
    shots = {}
    for path in paths:
        clip = open_video(path).clip
        clip = clip[(start := generator.randrange(clip.num_frames - 3)) : start + 3]
        shots[path] = preload_clip(clip.resize.Bicubic(640, 360, format=vs.YUV420P8))
    for n in range(count):
        first, second = generator.sample(paths, 2)
        spliced = shots[first] + shots[second]
        if n % 3 == 0:
            spliced = spliced.std.Expr(["x 16 - 0.1 * 16 +", "x 128 - 0.1 * 128 +"])
        if not _detect_cuts(spliced, range(3, 4)):
            missed_pairs.append(f"{first.name} + {second.name}")
    print(f"{count - len(missed_pairs)} of {count} found; missed: {missed_pairs}")


if __name__ == "__main__":
    app()
