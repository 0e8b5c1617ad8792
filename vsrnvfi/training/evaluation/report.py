"""Formats scores beside the published results, as a table or as JSON."""

from collections.abc import Iterable

from rich.table import Table

from vsrnvfi.training.evaluation.evaluate import Score
from vsrnvfi.training.evaluation.published import PUBLISHED, PublishedResult

Row = tuple[str, Score, list[PublishedResult]]


def build_summary(scores: dict[str, Score]) -> dict[str, object]:
    """Return the JSON object for one test set. Several test sets give their weighted mean and their `parts`."""
    parts: dict[str, dict[str, object]] = {}
    for name, score in scores.items():
        expected = PUBLISHED[name][0].sample_count if name in PUBLISHED else None
        parts[name.split()[-1]] = {**score._asdict(), "paper_samples": expected}
    if len(parts) == 1:
        return next(iter(parts.values()))
    samples = sum(score.samples for score in scores.values())
    psnr = sum(score.psnr * score.samples for score in scores.values()) / samples
    ssim = sum(score.ssim * score.samples for score in scores.values()) / samples
    return {"samples": samples, "psnr": psnr, "ssim": ssim, "parts": parts}


def build_table(rows: Iterable[Row]) -> Table:
    def format_cell(metrics: tuple[float, float] | None) -> str:
        return "{:.2f} / {:.3f}".format(*metrics) if metrics else ""

    table = Table("PSNR / SSIM", "Samples", "Ours", "The paper", "RIFE")
    for name, (samples, psnr, ssim), published in rows:
        for expected, paper, rife, note in published:
            count = str(samples) if expected in (None, samples) else f"{samples} (paper: {expected})"
            table.add_row(
                f"{name} (paper: {note})" if note else name, count, *map(format_cell, ((psnr, ssim), paper, rife))
            )
        if not published:
            table.add_row(name, str(samples), format_cell((psnr, ssim)))
    return table
