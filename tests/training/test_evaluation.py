import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter
from typer.testing import CliRunner

from vsrnvfi.training.__main__ import app
from vsrnvfi.training.data.images import read_rgb
from vsrnvfi.training.evaluation import metrics


def run_evaluate(*arguments):
    return CliRunner().invoke(app, ["evaluate", *map(str, arguments)], catch_exceptions=False, env={"COLUMNS": "120"})


def test_ssim_equals_an_independent_calculation():
    random = np.random.default_rng(0)
    a = random.random((3, 20, 24))
    b = a + random.normal(0, 0.2, a.shape)

    def mean(volume):
        return gaussian_filter(volume, 1.5, mode="nearest", radius=5)

    luminance = (2 * mean(a) * mean(b) + 1e-4) / (mean(a) ** 2 + mean(b) ** 2 + 1e-4)
    variances = mean(a * a) - mean(a) ** 2 + mean(b * b) - mean(b) ** 2
    expected = (luminance * (2 * (mean(a * b) - mean(a) * mean(b)) + 9e-4) / (variances + 9e-4)).mean()
    assert metrics.compute_ssim(torch.tensor(a).float(), torch.tensor(b).float()) == pytest.approx(expected, abs=1e-5)
    assert metrics.compute_psnr(torch.zeros(3, 2, 2), torch.full((3, 2, 2), 0.1)) == pytest.approx(20)


def test_the_score_equals_that_of_the_plugins_output(tmp_path, write_images):
    import vapoursynth as vs

    import vsrnvfi as rnvfi
    from tests.clips import make_clip, read_planes

    write_images(directory := tmp_path / "test/clip", (f"{n}.png" for n in range(33)), (64, 96))
    report = json.loads(run_evaluate("gopro", tmp_path, "--json").stdout)
    frames = [read_rgb(directory / f"{n}.png").transpose(2, 0, 1) / 255 for n in range(33)]
    output = rnvfi.Interpolate(make_clip([list(frame) for frame in frames[::8]], vs.RGBS), 8)
    errors = [np.square(read_planes(output, n) - frames[n]).mean() for n in range(8, 24) if n % 8]
    assert (report["samples"], report["paper_samples"]) == (2, 1500)
    assert report["psnr"] == pytest.approx(np.mean(-10 * np.log10(errors)), abs=0.1)
    assert 0.9 < report["ssim"] < 1


def test_the_table_has_the_published_results_and_both_counts(tmp_path, write_images):
    write_images(
        tmp_path / "1", ["frame0.png", "a.png", "frame1.png", "framet.png", "frame2.png", "b.png", "frame3.png"]
    )
    table = run_evaluate("ucf101", tmp_path).stdout
    assert all(text in table for text in ("1 (paper: 100)", "33.25 / 0.970", "32.64 / 0.969"))


def test_snu_film_is_scored_by_part(tmp_path, write_images):
    write_images(tmp_path / "test/a", (f"{n}.png" for n in range(7)))
    for part in ("easy", "medium", "hard", "extreme"):
        (tmp_path / f"test-{part}.txt").write_text("test/a/2.png test/a/3.png test/a/4.png\n")
    report = json.loads(run_evaluate("snu-film", tmp_path, "--json").stdout)
    assert report["samples"] == 4 and report["psnr"] == pytest.approx(report["parts"]["hard"]["psnr"])


def test_videos_are_scored_without_vapoursynth(videos):
    code = "import sys; sys.modules['vapoursynth'] = None; from vsrnvfi.training.__main__ import app; app()"
    result = subprocess.run(
        [sys.executable, "-c", code, "evaluate", "videos", videos, "--json"], capture_output=True, check=True
    )
    report = json.loads(result.stdout)
    assert report["samples"] == 3 + 2 and report["psnr"] > 35


def test_a_wrong_directory_is_one_line(tmp_path):
    result = run_evaluate("davis", tmp_path)
    assert result.exit_code == 1 and result.stderr.startswith("Error: expected JPEGImages/480p")
