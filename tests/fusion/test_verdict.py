"""The verdict: what it says on hard data, that it is monotone, and how often it is wrong."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from jamlab.errors import InputError
from jamlab.fusion import fuse
from jamlab.fusion.decision import evidence
from jamlab.fusion.decision.likelihood_ratio import least_refutation
from jamlab.fusion.records import Rows, Stage
from jamlab.reproduction.fusion_verdicts import HELD_OUT, TUNED_ON, WANTED

LEVELS = np.arange(11.0)


def table(levels, successes, trials, **columns):
    return pd.DataFrame({"stage": "field", "sir": levels, "successes": successes, "trials": trials} | columns)


def ideal(stage, inflection, trials):
    return table(LEVELS, np.round(trials * special.expit(LEVELS - inflection)), trials, stage=stage)


def verdict(data, level, **options):
    return fuse(data, require=level, **{"draws": 500} | options).verdicts[0]


def status(data, level, **options):
    return verdict(data, level, **options)["status"]


def test_each_verdict():
    scarce = [ideal("simulation", 5, 1000), ideal("field", 5, 20)]
    expected = ["demonstrated", "rests on borrowed data", "not demonstrated", "not met"]
    for sign in (1, -1):
        result = fuse(
            [part.assign(sir=sign * part.sir) for part in scarce], require=[sign * x for x in (9, 7.8, 7.2, 5)]
        )
        assert [each["status"] for each in result.verdicts] == expected
    assert status(scarce, 7.8, accept_borrowed=True) == "demonstrated"
    assert status(scarce, 7.8, method="reference-only") == "not demonstrated"
    assert status(scarce, 9, draws=20, extensions=0) == "withheld"


@given(st.integers(1, 300), st.integers(0, 8), st.sampled_from([0.5, 0.8, 0.9, 0.99]))
def test_one_level_gets_the_exact_binomial_test(won, lost, rate):
    found = evidence.confidence_above(Stage.from_counts("", [3], [won], [won + lost]), 3, rate)
    exact = 1 - stats.binomtest(won, won + lost, rate, "greater").pvalue
    assert found == pytest.approx(exact) if exact > 0.75 else found <= exact + 1e-12


@pytest.mark.parametrize(
    ("levels", "successes", "trials", "level", "expected", "why"),
    [
        ([2, 5, 8, 11, 13], [2, 22, 40, 40, 0], [40] * 4 + [4], 13, "not met", "0 of 4 trials succeeded"),
        ([2, 5, 8, 11, 13], [2, 22, 40, 40, 3], [40] * 4 + [4], 13, "not demonstrated", "only 75% success there"),
        ([1, 2], [40, 40], 40, 25, "not demonstrated", "--direction rising"),
        ([1, 2], [40, 40], 40, -25, "not demonstrated", "--direction falling"),
        ([1, 2, 3, 4], [4, 12, 22, 30], 40, 12, "not demonstrated", "not tried beyond level 4;"),
        ([0, 4, 8, 12], [1e4, 7e5, 96e4, 96e4], 1e6, 8, "demonstrated", "960,000 of 1,000,000"),
        ([0, 4, 8, 12], [1e4, 7e5, 96e4, 96e4], 1e6, 10, "demonstrated", "alone show it"),
        ([0, 4, 8, 12, 16], [1e4, 3e5, 96e4, 7e5, 7e5], 1e6, 8, "demonstrated", "alone show it"),
        ([0, 4, 8], [0, 0, 1000], 1000, 7.9, "not demonstrated", "too few to tell"),
        ([6, 8, 10, 12], [300, 300, 15, 300], [300, 300, 30, 300], 10.1, "not demonstrated", "between the nearest"),
    ],
)
def test_no_verdict_stands_on_a_guess_or_against_the_trials(levels, successes, trials, level, expected, why):
    found = verdict(table(levels, successes, trials), level, draws=2500, floor=0, ceiling=1)
    assert found["status"] == expected and why in found["text"]


def test_a_stated_direction_carries_the_verdict_beyond_the_levels_on_one_side():
    data = table([1, 2], [15, 15], 15)
    assert [status(data, level, direction="rising") for level in (25, 0)] == ["demonstrated", "not demonstrated"]
    assert [status(data, level, direction="falling") for level in (25, 0)] == ["not demonstrated", "demonstrated"]


def test_borrowed_data_cannot_speak_against_the_field_or_beyond_all_levels():
    simulation, field = ideal("simulation", 3, 1000), ideal("field", 3, 4)
    assert status([simulation, field], 10, accept_borrowed=True) == "demonstrated"
    assert status([simulation, field], 11, accept_borrowed=True) == "not demonstrated"
    field.loc[10, "successes"] = 3
    assert status([simulation, field], 10, accept_borrowed=True) == "not demonstrated"


def test_a_condition_without_field_trials_is_refused():
    data = [ideal("simulation", 3, 100).assign(jammer=jammer) for jammer in ("spot", "noise")]
    with pytest.raises(InputError, match="jammer 'noise': the reference 'field' has no trials"):
        fuse([*data, ideal("field", 3, 4).assign(jammer="spot")], by="jammer")


def test_days_and_rows_that_scatter_widen_the_answer_and_rows_that_agree_do_not():
    levels, won = np.tile([3, 6, 9, 12], 4), np.array([[6, 10, 10, 10], [0, 2, 8, 10], [3, 9, 10, 10], [0, 4, 10, 10]])
    rows = table(levels, won.ravel(), 10)
    summed, scattered, by_day = (
        fuse(data, require=12, at=6, draws=1000).to_dict()
        for data in (table(levels[:4], won.sum(axis=0), 40), rows, rows.assign(sortie=np.repeat(range(4), 4)))
    )
    widths = [each["rates"][1]["high"] - each["rates"][1]["low"] for each in (summed, scattered, by_day)]
    assert 1.3 * widths[0] < widths[1] < widths[2]
    assert [each["verdict"]["status"] for each in (summed, scattered, by_day)] == [
        "demonstrated",
        *["not demonstrated"] * 2,
    ]
    assert by_day["groups"]["count"] == 4 and any(text.startswith("scatter") for text in scattered["warnings"])
    agreeing = table(levels, np.ravel([[2, 6, 9, 10], [3, 7, 10, 10], [2, 6, 10, 10], [2, 6, 9, 10]]), 10)
    assert fuse(agreeing, require=12, at=6, draws=1000).to_dict() == summed


def test_next_trials_follow_the_requirement():
    data = table([2, 6, 10], [1, 12, 20], 20)
    planned = fuse(data, require=10, draws=500).to_dict()["next_trials"]
    assert planned["sir"] == 10
    more = [table([2, 6, 10], [1, 12, 20 + n], [20, 20, 20 + n]) for n in (planned["trials"] - 1, planned["trials"])]
    assert [status(each, 10) for each in more] == ["not demonstrated", "demonstrated"]


@st.composite
def campaigns(draw, days=1):
    """Near the bar, where a single trial matters: curves that pass 0.9 close to the required level, or level off."""
    random = np.random.default_rng(draw(st.integers(0, 10**9)))
    levels = np.sort(random.choice(13, random.integers(2, 8), replace=False)).astype(float)
    level = random.choice([*levels, random.uniform(levels[0], levels[-1]), levels[-1] + 1])
    scores = random.normal(3, 1.5) + random.normal(0.5, 0.7) * (levels - level) + random.normal(0, 0.7, (days, 1))
    trials = np.broadcast_to(random.choice([3, 10, 30, 100], levels.size), scores.shape)
    won = random.binomial(trials, random.choice([1, 1, 0.95]) * special.expit(scores))
    return levels, won, trials, level, random.choice([0, 0, 1, -1]), random


def confidences(stage, level, direction):
    """Each rises with a success. Below a half they only say that the trials do not point that way."""
    above, below = (
        find(stage, level, 0.9, direction) for find in (evidence.confidence_above, evidence.confidence_below)
    )
    return np.array([max(above, 0.6), -max(below, 0.6)])


@settings(max_examples=150)
@given(campaigns())
def test_one_more_failure_never_helps_and_one_more_success_never_harms(campaign):
    levels, (won,), (trials,), level, direction, random = campaign
    before = confidences(Stage.from_counts("", levels, won, trials), level, direction)
    for where in [*levels, np.clip(level, levels[0], levels[-1]), *random.uniform(levels[0], levels[-1], 2)]:
        failure, success = (
            confidences(Stage.from_counts("", [*levels, where], [*won, outcome], [*trials, 1]), level, direction)
            for outcome in (0, 1)
        )
        assert np.all(failure <= before + 0.002) and np.all(success >= before - 0.002), where


@given(campaigns(days=5))
def test_with_days_that_holds_but_for_the_change_in_their_measured_spread(campaign):
    levels, won, trials, level, direction, random = campaign

    def by_day(won, trials):
        rows = Rows(np.tile(levels, 5), 1.0 * won.ravel(), 1.0 * trials.ravel(), np.repeat(range(5), levels.size))
        return Stage.from_rows("", rows)

    def judged(won, trials):
        return confidences(by_day(won, trials), level, direction)

    before = judged(won, trials)
    for bar in (0.7, 0.9, 0.99):
        assert evidence.demonstrates(by_day(won, trials), level, 0.9, bar, direction) == (before[0] >= bar)
    for cell in random.choice(won.size, 5, replace=False):
        one = np.arange(won.size).reshape(won.shape) == cell
        assert np.all(judged(won, trials + one) <= before + 0.01)
        assert np.all(judged(won + one, trials + one) >= before - 0.01)


@given(campaigns())
def test_the_compiled_search_matches_a_plain_grid(campaign):
    levels, (won,), (trials,), level, _, _ = campaign
    distances = np.append(levels - level, 0) / 13
    counts = np.array([distances, np.append(won, 0), np.append(trials - won, 0.5)])
    shapes = np.array([np.ones_like(distances), distances >= 0, np.maximum(1 - 2 * distances, 0) / 3])
    slopes = np.sinh(np.linspace(-5, 5, 201))
    logits = np.log(1 + 8 * np.exp(np.clip(slopes[:, None] * distances, -60, 60)))
    lifted = logits[:, None, None] + np.r_[0, np.geomspace(0.01, 30, 150)][:, None, None] * shapes
    heights = special.log_expit(lifted) @ counts[1] + special.log_expit(-lifted) @ counts[2]
    plain = (heights.max(axis=(1, 2)) - heights[:, 0, 0]).min()
    assert least_refutation(9.0, 1.0, counts, slopes, shapes) == pytest.approx(plain, rel=0.03, abs=0.03)


@pytest.mark.parametrize("case", TUNED_ON + HELD_OUT, ids=lambda case: f"{case.name}: {case.wanted}")
def test_the_share_of_campaigns_demonstrated(case):
    found = case.judged(400)
    least, most = WANTED[case.wanted]
    assert least <= found["shares"]["demonstrated"] <= most
    assert found["true_rate"] < case.rate - 1e-6 or found["shares"]["not met"] <= 0.075
