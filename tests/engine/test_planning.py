"""`plan_frame` and `is_scene_change`, which are pure functions of the measurements."""

from collections import defaultdict
from fractions import Fraction

import pytest

from vsrnvfi.engine.detection.scene_changes import is_scene_change
from vsrnvfi.engine.frames import FrameFormat
from vsrnvfi.engine.planning import CONTINUOUS_MOTION, PairMetrics, Plan, Window, plan_frame
from vsrnvfi.engine.requests import Request
from vsrnvfi.settings import Settings

CUT = PairMetrics(1.0, match_ratio=0.0)
NEAR_DUPLICATE, IDENTICAL = PairMetrics(0.01), PairMetrics(0.0, is_identical=True)
FRAME_COUNT = 12


def build_plan(position, metrics=None, durations=None, marked=(), **options):
    """`durations` has the frames that do not last 1/32 s, in such periods. Unlisted pairs have continuous motion."""
    settings, position = Settings(**options), Fraction(position)
    window = settings.get_source_window(position, FRAME_COUNT)
    seconds = {index: durations.get(index, 1) / 32 for index in window} if durations else {}
    request = Request(position, dict.fromkeys(window), FrameFormat("gray", 8, 8), seconds, 1 / 32, frozenset(marked))
    return plan_frame(request, settings, defaultdict(lambda: CONTINUOUS_MOTION, metrics or {}))


def test_continuous_motion_uses_six_frames():
    window = Window(((3, 4), (4, 5), (5, 6), (6, 7), (7, 8)), (1, 1, 1, 1))
    assert [build_plan(5.25), build_plan(5.75)] == [Plan(5, window, 0.25, speed=1), Plan(6, window, 0.75, speed=1)]


@pytest.mark.parametrize(("position", "index"), [(5, 5), (11, 11), (11.5, 11)])
def test_source_positions_and_the_tail_are_copies(position, index):
    assert build_plan(position) == Plan(index)


def test_the_ends_of_a_clip_have_missing_neighbours():
    assert (build_plan(0.5).window.gaps, build_plan(10.5).window.gaps) == ((0, 1, 0, 1), (1, 0, 1, 0))


@pytest.mark.parametrize("evidence", [{"metrics": {(5, 6): CUT}}, {"marked": [5]}])
def test_a_cut_is_held_or_blended_and_no_window_crosses_it(evidence):
    assert build_plan(5.75, **evidence) == Plan(5)
    assert build_plan(5.75, cuts="blend", **evidence) == Plan(6, Window(((5, 6),) * 5), 0.75, has_motion=False)
    assert all(max(map(max, build_plan(position, **evidence).window.pairs)) == 5 for position in (3.5, 4.5))
    assert all(min(map(min, build_plan(position, **evidence).window.pairs)) == 6 for position in (6.5, 7.5))


def test_ignoring_cuts_ignores_the_marks():
    assert build_plan(5.5, marked=[5], cuts="ignore") == build_plan(5.5)


def test_identical_frames_are_copied_and_motion_beside_duplicates_is_linear():
    assert build_plan(5.75, {(5, 6): IDENTICAL}) == Plan(6)
    assert build_plan(5.75, {(5, 6): NEAR_DUPLICATE}).window.gaps == (0, 0, 0, 0)
    assert build_plan(6.5, {(5, 6): NEAR_DUPLICATE}).window.gaps == (0, 1, 0, 1)


@pytest.mark.parametrize("run_length", [2, 4, 5])
def test_dedup_spans_runs_of_up_to_four_frames(run_length):
    plan = build_plan(4, {(index, index + 1): IDENTICAL for index in range(3, 2 + run_length)}, dedup=True)
    if run_length == 5:
        assert plan == Plan(4)
    else:
        assert (plan.window.inner_pair, plan.t) == ((3, 3 + run_length), 1 / run_length)


def test_gaps_follow_the_durations():
    assert build_plan(5.5, durations={4: 3, 5: 2}).window.gaps == (1.5, 0.5, 0.5, 0.5)


def test_a_long_frame_is_held_until_its_last_period():
    assert build_plan(5 + 62 / 64, durations={5: 64}) == Plan(5)
    plan = build_plan(5 + 63.75 / 64, durations={5: 64})
    assert (plan.nearest_index, plan.t, plan.window.gaps) == (6, 0.75, (0, 1, 0, 1))
    assert build_plan(5.25, durations={5: 4}).t == 0.25


@pytest.mark.parametrize(
    ("match_ratio", "neighbour_ratios", "expected"),
    [
        pytest.param(0.02, [0.02, 0.02], True, id="unrelated frames"),
        pytest.param(0.5, [0.95] * 4, True, id="jump cut"),
        pytest.param(0.2, [], True, id="two poorly matching frames"),
        pytest.param(0.3, [], False, id="two partly matching frames"),
        pytest.param(0.2, [0.3] * 4, False, id="sustained fast motion"),
        pytest.param(0.5, [0.95, 0.95, 0.55, 0.95], False, id="onset of fast motion"),
        pytest.param(0.7, [1.0] * 4, False, id="local change"),
    ],
)
def test_scene_changes_are_told_from_motion(match_ratio, neighbour_ratios, expected):
    assert is_scene_change(match_ratio, neighbour_ratios) == expected
