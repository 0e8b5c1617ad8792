"""Each reader, on a small copy of its layout."""

from fractions import Fraction
from pathlib import Path

import pytest

from vsrnvfi.training.data.datasets import TEST_SETS, TRAINING_SETS
from vsrnvfi.training.data.images import read_rgb
from vsrnvfi.training.data.videos import DataError, read_shots

DAVIS = Path(__file__).parents[3] / "shared/footage/eval/davis"


def create_files(directory, names):
    directory.mkdir(parents=True, exist_ok=True)
    for name in names:
        (directory / name).touch()


def get_stems(sample):
    return [file.stem for file in sample.inputs], [file.stem for file in sample.targets]


def get_numbers(sample):
    return tuple(list(map(int, names)) for names in get_stems(sample))


def test_gopro(tmp_path):
    create_files(tmp_path / "GOPRO_Large_all/test/GOPR0384_11_00", (f"{n:06}.png" for n in range(1, 42)))
    create_files(
        tmp_path / "GOPRO_Large_all/train/GOPR0372_07_00", [*(f"{n:06}.png" for n in range(101, 128)), "._000101.png"]
    )
    for directory in (tmp_path, tmp_path / "GOPRO_Large_all", tmp_path / "GOPRO_Large_all/test"):
        test = TEST_SETS["gopro"](directory)
        assert len(test) == 3
        assert get_numbers(test[1]) == ([9, 17, 25, 33], list(range(18, 25)))
    assert test[1].times == [Fraction(n, 8) for n in range(1, 8)]
    training = TRAINING_SETS["gopro"](tmp_path)
    assert len(training) == 3
    assert get_numbers(training[1]) == ([102, 110, 118, 126], list(range(111, 118)))


def test_a_test_split_is_never_used_for_training(tmp_path):
    create_files(tmp_path / "test/a", (f"{n}.png" for n in range(30)))
    with pytest.raises(DataError, match="named train"):
        TRAINING_SETS["gopro"](tmp_path)


def test_adobe240_sorts_by_number(tmp_path):
    create_files(tmp_path / "IMG_0030", (f"{n}.png" for n in range(33)))
    assert [get_numbers(sample)[0] for sample in TEST_SETS["adobe240"](tmp_path)] == [[0, 8, 16, 24], [8, 16, 24, 32]]


@pytest.mark.parametrize("extended_directory", ["test", "extended/test"])
def test_x4k_takes_inputs_from_the_extended_archive_and_targets_from_the_ordinary_one(tmp_path, extended_directory):
    clips = "Type1/TEST01_003_f0433", "Type2/TEST06_001_f0273"
    for clip in clips:
        create_files(tmp_path / "test" / clip, (f"{n:04}.png" for n in range(33)))
    with pytest.raises(DataError, match="extended test archive"):
        TEST_SETS["x4k"](tmp_path)
    for clip in clips:
        create_files(tmp_path / extended_directory / clip, (f"{n:04}.png" for n in range(904, 1129, 32)))
    for clip, sample in zip(clips, TEST_SETS["x4k"](tmp_path), strict=True):
        assert get_numbers(sample) == ([968, 1000, 1032, 1064], list(range(4, 32, 4)))
        assert sample.inputs[0].parent == tmp_path / extended_directory / clip
        assert sample.targets[0].parent == tmp_path / "test" / clip


def test_x4k_without_the_ordinary_archive_names_the_missing_target(tmp_path):
    create_files(tmp_path / "Type1/TEST01_003_f0433", (f"{n:04}.png" for n in range(904, 1129, 32)))
    with pytest.raises(DataError, match="expected 0004.png"):
        TEST_SETS["x4k"](tmp_path)


def test_x4k_training_samples(tmp_path):
    create_files(tmp_path / "train/002/occ008.320_f2881", (f"{n:04}.png" for n in range(65)))
    training = TRAINING_SETS["x4k"](tmp_path)
    assert [get_numbers(sample)[0][0] for sample in training] == [0, 3, 8, 11, 16]
    assert get_numbers(training[1]) == ([3, 19, 35, 51], list(range(21, 34, 2)))


def test_vimeo(tmp_path):
    root = tmp_path / "vimeo_septuplet"
    for name in ("00001/0001", "00001/0266", "00002/0003"):
        create_files(root / "sequences" / name, (f"im{n}.png" for n in range(1, 8)))
    (root / "sep_trainlist.txt").write_text("00001/0001\r\n00002/0003\r\n\r\n")
    (root / "sep_testlist.txt").write_text("00001/0266")
    (sample,) = TEST_SETS["vimeo"](tmp_path)
    assert get_stems(sample) == (["im1", "im3", "im5", "im7"], ["im4"]) and sample.targets[0].parent.name == "0266"
    assert [sample.targets[0].parent.name for sample in TRAINING_SETS["vimeo"](root)] == ["0001", "0003"]


def test_ucf101(tmp_path):
    for name in ("10", "9"):
        create_files(tmp_path / "ucf101_extracted" / name, (f"frame{n}.png" for n in "0123t"))
    samples = TEST_SETS["ucf101"](tmp_path)
    assert [sample.targets[0].parent.name for sample in samples] == ["9", "10"]
    assert get_stems(samples[0]) == (["frame0", "frame1", "frame2", "frame3"], ["framet"]) and samples[0].crop is None


def test_davis(tmp_path, write_images):
    write_images(tmp_path / "DAVIS/JPEGImages/480p/bear", (f"{n:05}.jpg" for n in range(10)), (480, 854))
    samples = TEST_SETS["davis"](tmp_path)
    assert [get_numbers(sample) for sample in samples] == [([0, 2, 4, 6], [3]), ([2, 4, 6, 8], [5])]
    file = samples[0].targets[0]
    assert (read_rgb(file, samples[0].crop) == read_rgb(file)[:, 7:847]).all()


@pytest.mark.skipif(not DAVIS.is_dir(), reason="needs ten DAVIS sequences beside the checkout")
def test_davis_on_real_frames():
    assert len(TEST_SETS["davis"](DAVIS)) == 140


@pytest.mark.parametrize(("part", "gap"), [("easy", 1), ("medium", 2), ("hard", 4), ("extreme", 8)])
def test_snu_film_drops_samples_with_no_outer_frame(tmp_path, part, gap):
    create_files(tmp_path / "test/YouTube_test/YouTube_0000", (f"{n:05}.png" for n in range(60)))
    prefix = "data/SNU-FILM/test/YouTube_test/YouTube_0000"
    lines = (" ".join(f"{prefix}/{n:05}.png" for n in (s, s + gap, s + 2 * gap)) for s in (1, 20))
    (tmp_path / f"test-{part}.txt").write_text("\n".join(lines))
    (sample,) = TEST_SETS[f"snu-film {part}"](tmp_path)
    assert get_numbers(sample) == ([20 - 2 * gap, 20, 20 + 2 * gap, 20 + 4 * gap], [20 + gap])


def test_evenly_spaced_segments_of_long_footage_are_cached(videos, tmp_path, monkeypatch):
    monkeypatch.setattr("vsrnvfi.training.data.videos._MAX_FRAMES", 20)
    monkeypatch.setattr("vsrnvfi.training.data.videos._SEGMENT_LENGTH", 8)
    (shot,) = read_shots(videos, tmp_path)
    assert shot.file.stat().st_size == 16 * 96 * 64 * 3 // 2 and shot.frame_indices.tolist() == list(range(8))


def test_videos_are_split_at_cuts_and_duplicates_are_skipped(videos, tmp_path):
    assert [shot.frame_indices.tolist() for shot in read_shots(videos, tmp_path)] == [
        list(range(12)),
        list(range(12, 32, 2)),
    ]


@pytest.mark.parametrize(
    "read", [*TEST_SETS.values(), *TRAINING_SETS.values(), lambda directory: read_shots(directory, directory)]
)
def test_a_wrong_directory_says_what_was_expected_and_what_was_found(read, tmp_path):
    create_files(tmp_path, ["notes.txt"])
    with pytest.raises(DataError, match="expected .* but found notes.txt"):
        read(tmp_path)
