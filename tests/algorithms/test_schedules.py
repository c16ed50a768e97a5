import pytest
from hypothesis import given
from hypothesis import strategies as st

from jamlab.algorithms.deep.settings import SACADPERSettings, SACPERSettings, SACSettings
from jamlab.algorithms.schedules import Schedule
from jamlab.errors import InputError


@pytest.mark.parametrize(
    ("shape", "at_a_quarter"), [("constant", 0.8), ("linear", 0.6), ("cosine", 0.68284), ("exponential", 0.22533)]
)
def test_shapes(shape, at_a_quarter):
    assert Schedule(shape=shape, start=0.8, end=0, updates=400).at(100) == pytest.approx(at_a_quarter, abs=1e-5)


@given(st.sampled_from(["linear", "cosine", "exponential"]), st.floats(0, 1), st.floats(0, 1), st.integers(1, 50))
def test_a_schedule_moves_one_way_from_start_to_end(shape, start, end, updates):
    values = [Schedule(shape=shape, start=start, end=end, updates=updates).at(step) for step in range(updates + 3)]
    assert (values[0], values[updates], values[-1]) == (start, end, end)
    assert values == pytest.approx(sorted(values, reverse=start > end))


def test_piecewise():
    schedule = SACADPERSettings.parse(
        {"priority_exponent": {"points": [[10, 1], [20, 0], [40, 0.5]]}}
    ).priority_exponent
    assert [schedule.at(update) for update in (0, 15, 30, 99)] == [1, 0.5, 0.25, 0.5]


@pytest.mark.parametrize("exponent", [0.8, {"start": 0.8}])
def test_the_id_decides_how_priorities_are_used(exponent):
    models = (SACSettings, SACPERSettings, SACADPERSettings)
    schedules = [model.parse({"priority_exponent": exponent}).priority_exponent for model in models]
    assert [(each.at(0), each.at(10**6)) for each in schedules] == [(0, 0), (0.8, 0.8), (0.8, 0)]


@pytest.mark.parametrize(
    ("schedule", "cause"),
    [(-0.1, "between 0 and 2"), ({"strat": 1}, "did you mean 'start'"), ({"points": [[5, 1], [5, 0]]}, "must rise")],
)
def test_bad_schedules(schedule, cause):
    with pytest.raises(InputError, match=f"priority_exponent.*{cause}"):
        SACADPERSettings.parse({"priority_exponent": schedule})
