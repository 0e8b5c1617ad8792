"""New frames per second through VapourSynth, beside the baselines', with the PSNR of the frames that were timed."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import NamedTuple, get_args

import torch
import vapoursynth as vs

import vsrnvfi as rnvfi
from benchmarks import baselines
from benchmarks.clips import FORMATS, SIZES, compute_psnr, extend_clip, load_clip, preload_clip, render_clip
from vsrnvfi.settings import Preset

Filter = Callable[[vs.VideoNode, Fraction], vs.VideoNode]
HEADINGS = "Case", "New frames/s", "RIFE", "RIFE, compiled", "Ratio", "dB", "MVUtensils", "dB", "SVPflow", "dB"
_MARGIN = 2
"""The intervals at each end of a clip, which need less work and are not timed."""
_GPU_CYCLE_COUNT = 24


class Case(NamedTuple):
    size: str
    factor: Fraction = Fraction(2)
    format_name: str = "8-bit"
    preset: Preset = "balanced"

    @property
    def name(self) -> str:
        """The size, and each other field that is not the default, such as "1080p,8x,10-bit"."""
        parts = self.size, f"{float(self.factor):g}x", self.format_name, self.preset
        return ",".join(part for part in parts if part not in ("2x", "8-bit", "balanced"))


_FACTORS = Fraction(2), Fraction(5, 2), Fraction(8)
CASES_BY_NAME = {case.name: case for case in map(Case._make, product(SIZES, _FACTORS, FORMATS, get_args(Preset)))}
ALL_CASES = [case for case in CASES_BY_NAME.values() if case.preset == "balanced"]
DEFAULT_CASES = [
    *(Case(size) for size in SIZES),
    *(Case("1080p", factor) for factor in _FACTORS[1:]),
    *(Case("1080p", format_name=name) for name in ("10-bit", "float-rgb")),
    Case("1080p", preset="fast"),
    Case("1080p", preset="best"),
]


def _measure_filter(
    interpolate: Filter, reference: vs.VideoNode, source: vs.VideoNode, factor: Fraction, cycle_count: int
) -> tuple[float, float]:
    """Return new frames per second, and their PSNR in dB.

    `source` is played forwards and backwards `cycle_count` times before the pass that is scored. The first quarter of
    that is the warm-up.
    """
    offset = cycle_count * (2 * source.num_frames - 2)
    output = interpolate(extend_clip(source, offset + source.num_frames), factor)
    source_indices = offset // 4 + _MARGIN, offset + _MARGIN, offset + source.num_frames - 1 - _MARGIN
    start, scored_start, stop = (int(index * factor) for index in source_indices)
    render_clip(output[:start])
    start_time = time.perf_counter()
    scored_frames = deque(enumerate(output[start:stop].frames(), start), stop - scored_start)
    seconds = time.perf_counter() - start_time
    new_frames = {n - int(offset * factor): frame for n, frame in scored_frames if n % factor.numerator}
    psnr = compute_psnr(list(new_frames.values()), [reference.get_frame(n * factor.denominator) for n in new_frames])
    return sum(n % factor.numerator > 0 for n in range(start, stop)) / seconds, psnr


def measure_cases(
    cases: list[Case], path: Path | None, device: torch.device, use_compiler: bool
) -> Iterator[list[str]]:
    """Yield a row of `HEADINGS` for each case. The ratio is against the faster RIFE."""
    time_rife = cache(lambda size: baselines.time_rife(*SIZES[size], device, use_compiler))
    is_cpu = device.type == "cpu"
    for case in cases:
        # Keeping one frame in `step` leaves a reference frame for every new one.
        factor, step = case.factor, case.factor.numerator
        interval_count, cycle_count = 4 if step == 8 else 8, 0 if is_cpu else _GPU_CYCLE_COUNT
        reference = load_clip(path, case.size, case.format_name, (interval_count + 2 * _MARGIN) * step + 1)
        arguments = reference, preload_clip(reference[::step]), factor, cycle_count
        rate, psnr = _measure_filter(partial(rnvfi.Interpolate, preset=case.preset, device=device), *arguments)
        rife_rates = [times.compute_rate(factor) if times else 0 for times in time_rife(case.size)]
        values = [rate, *rife_rates, rate / max(rife_rates), psnr]
        if is_cpu and case.format_name == "8-bit":
            for interpolate in (baselines.interpolate_with_mvutensils, baselines.interpolate_with_svpflow):
                values += _measure_filter(interpolate, *arguments)
        yield [case.name, *(f"{value:.2f}" if value else "" for value in values)]
