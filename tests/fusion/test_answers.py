"""Answers from the fitted curve: levels, flags, borrowing, next trials and gains."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn.metrics import roc_auc_score

from jamlab.errors import InputError
from jamlab.fusion import DESIGNS, fuse, gain, generate
from jamlab.fusion.decision import fit_checks
from jamlab.fusion.maximum_likelihood import best_bounded_fit
from jamlab.fusion.settings import FitSettings

LEVELS = np.arange(11.0)


def ideal(stage, inflection, trials, ceiling=1.0, levels=LEVELS):
    successes = np.round(trials * ceiling * special.expit(levels - inflection))
    return pd.DataFrame({"stage": stage, "sir": levels, "successes": successes, "trials": trials})


def test_the_required_level_meets_the_rate_with_the_stated_confidence():
    result = fuse(generate("example-1"), rate=0.8, confidence=0.9)
    assert result.rate_at(result.required_level())["probability_of_meeting"] == pytest.approx(0.9, abs=1e-3)
    assert result.required_level(0.9, 0.95) > result.required_level()


@pytest.mark.slow
def test_fit_and_conflict_tests_rarely_raise_false_alarms():
    random = np.random.default_rng(0)
    alarms = []
    for _ in range(300):
        stages = DESIGNS["no-bias"].draw(random)[::2]
        best = {stage.name: best_bounded_fit(stage, FitSettings()) for stage in stages}
        alarms.append(
            [fit_checks.fit_p_value(stages[0], best["MS"]), fit_checks.conflict_p_value(*stages, best, FitSettings())]
        )
    assert np.mean(np.array(alarms) < 0.1, axis=0) == pytest.approx([0.1, 0.1], abs=0.05)


def test_borrowing_is_counted_in_reference_trials_and_follows_agreement():
    def borrowed(inflection):
        summary = fuse([ideal("simulation", inflection, 60), ideal("field", 5, 20)]).to_dict()
        return {name: each["borrowed_trials"] for name, each in summary["comparison"].items()}

    agreeing, conflicting = borrowed(5), borrowed(2)
    assert agreeing["pooled"] == pytest.approx(660, rel=0.1)
    assert agreeing["reference-only"] == 0
    assert agreeing["pooled"] > agreeing["robust"] > 2 * conflicting["robust"]


def test_borrowed_trials_agree_with_the_narrowing_of_the_band_and_between_seeds():
    data = [ideal("simulation", 5, 60), ideal("field", 5, 20)]
    results = [fuse(data, seed=seed, draws=1000) for seed in range(3)]
    counts = [result.to_dict()["borrowed_trials"] for result in results]
    fused, alone = (
        results[0].fits[name].curves.rates(LEVELS).var(axis=1).sum() for name in ("robust", "reference-only")
    )
    assert counts[0] == pytest.approx(220 * (alone / fused - 1), rel=0.25)
    assert max(counts) < 1.1 * min(counts)
    far = [fuse([ideal("simulation", 2, 60), data[1]], seed=seed, draws=1000).to_dict() for seed in range(3)]
    assert 0 < min(each["borrowed_trials"] for each in far) >= max(each["borrowed_trials"] for each in far) - 2


def test_a_floor_and_a_ceiling_are_estimated_unless_fixed():
    data = ideal("field", 5, 2000).assign(successes=lambda table: np.round(400 + 0.68 * table.successes))
    result = fuse(data)
    found = result.to_dict()
    assert [found[key]["median"] for key in ("floor", "ceiling", "inflection")] == pytest.approx(
        [0.2, 0.88, 5], abs=0.01
    )
    assert not result.warnings and result.required_level() == np.inf and "levels off below" in str(result)
    for fixed in (fuse(data, floor=0, ceiling=1, draws=300), fuse(data, "paper", draws=300)):
        assert fixed.to_dict()["ceiling"]["low"] == 1 and fixed.warnings[0].startswith("poor fit")


def test_a_log_axis_answers_in_the_users_unit():
    decades = [ideal("simulation", 4, 100).assign(sir=LEVELS / 5), ideal("field", 5, 60).assign(sir=LEVELS / 5)]
    plain = fuse(decades, require=2, at=1, draws=500)
    ranges = [table.assign(sir=10**table.sir) for table in decades]
    logged = fuse(ranges, require=100, at=10, log=True, unit="km", draws=500)
    first, second = plain.to_dict(), logged.to_dict()
    assert second["inflection"]["median"] == pytest.approx(10 ** first["inflection"]["median"], rel=1e-3)
    assert second["stages"][0]["bias"]["shift"]["median"] == pytest.approx(10**-0.2, rel=0.1)
    assert np.log10(second["curve"]["sir"]) == pytest.approx(first["curve"]["sir"], abs=1e-9)
    assert logged.required_level() == pytest.approx(10 ** plain.required_level(), rel=1e-3)
    assert logged.rate_at(10)["mean"] == pytest.approx(plain.rate_at(1)["mean"], abs=1e-3)
    assert second["verdict"]["reference_probability"] == pytest.approx(first["verdict"]["reference_probability"])
    assert "success at 100 km" in str(logged) and second["verdict"]["status"] == "demonstrated"
    nearer = fuse([table.assign(sir=table.sir / 2) for table in ranges], log=True, draws=500)
    assert gain(nearer, logged)["median"] == pytest.approx(2, rel=0.03)
    with pytest.raises(InputError, match="different axes"):
        gain(plain, logged)
    with pytest.raises(InputError, match="must be positive"):
        fuse(ranges, log=True, require=0)


def test_planned_trials_match_the_fisher_information():
    result = fuse(ideal("field", 5, 100), floor=0, ceiling=1)
    planned = result.to_dict()["next_trials"]

    def information(levels, trials):
        design, rates = np.array([np.ones_like(levels), levels]), special.expit(levels - 5)
        return (design * trials * rates * (1 - rates)) @ design.T

    now, gradient = information(LEVELS, 100), np.array([1, 5 + special.logit(0.9)])
    variances = np.array(
        [gradient @ np.linalg.solve(now + information(x[None], 10), gradient) for x in result.positions]
    )
    removed = 1 - variances / (gradient @ np.linalg.solve(now, gradient))
    assert planned["sir"] == pytest.approx(result.positions[removed.argmax()], abs=0.25)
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


@pytest.mark.parametrize("sign", [1, -1])
def test_a_level_by_level_methods_needed_level_agrees_with_its_rates(sign):
    data = pd.DataFrame({"sir": sign * np.arange(5), "successes": [10, 500, 800, 950, 960], "trials": 1000})
    result = fuse(data, "beta")
    assert result.rate_at(result.required_level())["probability_of_meeting"] == pytest.approx(0.95, abs=0.002)
    assert result.required_level(0.97) == sign * np.inf


@pytest.mark.slow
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
