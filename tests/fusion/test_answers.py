"""Verdicts, flags, planning and gains."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn.metrics import roc_auc_score

from jamlab.errors import InputError
from jamlab.fusion import DESIGNS, fuse, gain, generate
from jamlab.fusion.best_fit import best_fit
from jamlab.fusion.curves import Family
from jamlab.fusion.decision import checks

LEVELS = np.arange(11.0)


def ideal(stage, inflection, trials, ceiling=1.0, levels=LEVELS):
    successes = np.round(trials * ceiling * special.expit(levels - inflection))
    return pd.DataFrame({"stage": stage, "sir": levels, "successes": successes, "trials": trials})


def status(data, level, **options):
    return fuse(data, require=level, **options).to_dict()["verdict"]["status"]


def test_each_verdict():
    scarce = [ideal("simulation", 5, 1000), ideal("field", 5, 4)]
    assert status(scarce, 10) == "demonstrated"
    assert status(scarce, 7.7) == "rests on borrowed data"
    assert status(scarce, 7.7, accept_borrowed=True) == "demonstrated"
    assert status(scarce, 7.7, method="reference-only") == status(scarce, 7.2) == "not demonstrated"
    assert status(scarce, 5) == "not met"
    assert status(scarce, 10, draws=20, extensions=0) == "withheld"
    mirrored = [part.assign(sir=-part.sir) for part in scarce]
    assert [status(mirrored, level) for level in (-10, -7.7, -5)] == [
        "demonstrated",
        "rests on borrowed data",
        "not met",
    ]


@pytest.mark.parametrize(("trials", "demonstrated"), [(28, False), (29, True)])
def test_successes_alone_need_the_classical_29_trials(trials, demonstrated):
    field = pd.DataFrame({"stage": ["field"], "sir": 9, "successes": trials, "trials": trials})
    data = [ideal("simulation", 4, 100), field]
    assert (status(data, 9) == "demonstrated") is demonstrated
    assert status(data, 8.9) != "demonstrated"


def test_a_curve_that_does_not_fit_cannot_demonstrate():
    plateau = ideal("field", 2, 500, ceiling=0.88)
    result = fuse(plateau, require=10)
    assert any(warning.startswith("poor fit") for warning in result.warnings)
    assert result.rate_at(10)["probability_of_meeting"] > 0.99
    assert result.to_dict()["verdict"]["status"] == "not demonstrated"
    assert not fuse(plateau, ceiling=0.88, rate=0.8).warnings


def test_the_required_level_meets_the_rate_with_the_stated_confidence():
    result = fuse(generate("example-1"), rate=0.8, confidence=0.9)
    assert result.rate_at(result.required_level())["probability_of_meeting"] == pytest.approx(0.9, abs=1e-3)
    assert result.required_level(0.9, 0.95) > result.required_level()


def test_fit_and_conflict_tests_rarely_raise_false_alarms():
    random = np.random.default_rng(0)
    alarms = []
    for _ in range(300):
        stages = DESIGNS["no-bias"].draw(random)[::2]
        best = {stage.name: best_fit(stage, Family()) for stage in stages}
        alarms.append([checks.fit_p_value(stages[0], best["MS"]), checks.conflict_p_value(*stages, best, Family())])
    assert np.mean(np.array(alarms) < 0.1, axis=0) == pytest.approx([0.1, 0.1], abs=0.05)


def test_borrowing_is_counted_in_reference_trials_and_follows_agreement():
    def borrowed(inflection):
        summary = fuse([ideal("simulation", inflection, 60), ideal("field", 5, 20)]).to_dict()
        return {name: each["borrowed_trials"] for name, each in summary["comparison"].items()}

    agreeing, conflicting = borrowed(5), borrowed(2)
    assert agreeing["pooled"] == pytest.approx(660, rel=0.1)
    assert agreeing["reference-only"] == 0
    assert agreeing["pooled"] > agreeing["robust"] > 2 * conflicting["robust"]


def test_planned_trials_match_the_fisher_information():
    result = fuse(ideal("field", 5, 100))
    planned = result.to_dict()["next_trials"]

    def information(levels, trials):
        design, rates = np.array([np.ones_like(levels), levels]), special.expit(levels - 5)
        return (design * trials * rates * (1 - rates)) @ design.T

    now, gradient = information(LEVELS, 100), np.array([1, 5 + special.logit(0.9)])
    variances = np.array([gradient @ np.linalg.solve(now + information(x[None], 10), gradient) for x in result.levels])
    removed = 1 - variances / (gradient @ np.linalg.solve(now, gradient))
    assert planned["sir"] == pytest.approx(result.levels[removed.argmax()], abs=0.25)
    assert planned["variance_removed"] == pytest.approx(removed.max(), rel=0.1)


def test_auc_matches_scikit_learn():
    random = np.random.default_rng(1)
    levels = random.integers(0, 11, 200)
    won = random.random(200) < special.expit(5 - levels)
    assert fuse(pd.DataFrame({"sir": levels, "success": won})).to_dict()["auc"] == pytest.approx(
        roc_auc_score(won, -levels)
    )


def test_gain_between_curves_that_share_a_seed():
    better, worse = (fuse(ideal("simulation", 5, 50).assign(sir=LEVELS + shift)) for shift in (0, 2))
    found = gain(better, worse)
    assert found["median"] == pytest.approx(2, abs=0.02)
    width = 2 * stats.norm.ppf(0.95) * 2**0.5 * better.curves.inflection.std()
    assert found["high"] - found["low"] == pytest.approx(width, rel=0.05)
    assert found["probability"] == 1 and not found["extrapolated"]
    assert gain(worse, better, rate=0.9999)["extrapolated"]
    with pytest.raises(InputError, match="falls"):
        gain(better, fuse(ideal("simulation", 5, 50).assign(sir=-LEVELS)))


def test_level_by_level_methods_against_hand_calculations():
    data = pd.DataFrame(
        {"stage": ["MS"] * 2 + ["FT"] * 2, "sir": [0, 1] * 2, "successes": [20, 60, 40, 40], "trials": 100}
    )

    def rate(method):
        return fuse(data, method).rate_at(0)["mean"]

    assert rate("beta") == pytest.approx(61 / 202, abs=0.002)
    assert rate("ahp") == pytest.approx(0.25 * 0.2 + 0.75 * 0.4, abs=0.002)
    assert rate("bayesnet") == pytest.approx(0.2, abs=0.002)  # the field's flat rates carry no entropy weight
    before = 0.0016 + 0.2**2 - (0.0016 + 3 * 0.0024) / 2
    assert rate("kalman") == pytest.approx(0.2 + 0.2 * before / (before + 0.0024), abs=0.002)
