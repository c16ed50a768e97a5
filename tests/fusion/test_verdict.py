"""What a verdict says on hard data, and what it says that it rests on."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

from jamlab.errors import InputError
from jamlab.fusion import fuse, gain, save
from jamlab.simulation_file import origin_text

LEVELS = np.arange(11.0)


def table(levels, successes, trials, **columns):
    return pd.DataFrame({"stage": "field", "sir": levels, "successes": successes, "trials": trials} | columns)


def ideal(stage, inflection, trials, ceiling=1):
    return table(LEVELS, np.round(trials * ceiling * special.expit(LEVELS - inflection)), trials, stage=stage)


def verdict(data, level, **options):
    return fuse(data, require=level, **{"draws": 500} | options).verdicts[0]


def status(data, level, **options):
    return verdict(data, level, **options)["status"]


def test_each_verdict():
    scarce = [ideal("simulation", 5, 1000), ideal("field", 5, 30)]
    expected = ["demonstrated", "rests on borrowed data", "not demonstrated", "not met"]
    for sign in (1, -1):
        result = fuse(
            [part.assign(sir=sign * part.sir) for part in scarce], require=[sign * x for x in (10, 7.8, 7.2, 5)]
        )
        assert [each["status"] for each in result.verdicts] == expected
    accepted = verdict(scarce, 7.8, accept_borrowed=True)
    assert accepted["status"] == "demonstrated" and accepted["lower_bound"] < 0.9
    assert "no bias too small to detect" in accepted["assumptions"][-1] and "--accept-borrowed" in accepted["text"]
    assert status(scarce, 7.8, method="reference-only") == "not demonstrated"
    assert status(scarce, 9, draws=20, extensions=0) == "withheld"


@pytest.mark.parametrize(
    ("levels", "successes", "trials", "level", "expected", "why"),
    [
        ([2, 5, 8, 11, 13], [2, 22, 40, 40, 0], [40] * 4 + [4], 13, "not met", "0 of 4 trials succeeded"),
        ([2, 5, 8, 11, 13], [2, 22, 40, 40, 3], [40] * 4 + [4], 13, "not demonstrated", "demonstrated at 8 and 11"),
        ([1, 2], [40, 40], 40, 25, "not demonstrated", "(--direction rising)"),
        ([1, 2], [40, 40], 40, -25, "not demonstrated", "(--direction falling)"),
        ([1, 2, 3, 4], [4, 12, 22, 30], 40, 12, "not demonstrated", "not tried beyond level 4,"),
        ([0, 4, 8, 12], [1e4, 7e5, 96e4, 96e4], 1e6, 10, "demonstrated", "at least 95.9% there"),
        ([0, 4, 8, 12, 16], [1e4, 3e5, 96e4, 7e5, 7e5], 1e6, 8, "demonstrated", "960,000 of 1,000,000"),
        ([0, 4, 8], [0, 0, 1000], 1000, 7.9, "not demonstrated", "at least 0.0% there"),
        ([6, 8, 10, 12], [300, 300, 15, 300], [300, 300, 30, 300], 7, "demonstrated", "success dips at level 10"),
        ([0, 5, 10], [172, 181, 200], 200, 5.1, "not demonstrated", "only by assuming a shape"),
        ([4, 9], [3, 43], [10, 44], 9, "not demonstrated", "Next trials: 2 more at level 9"),
    ],
)
def test_no_verdict_stands_on_a_guess_or_against_the_trials(levels, successes, trials, level, expected, why):
    found = verdict(table(levels, successes, trials), level, draws=2500, floor=0, ceiling=1)
    assert found["status"] == expected and why in found["text"]


def test_a_stated_direction_carries_the_verdict_beyond_the_levels_on_one_side():
    data = table([1, 2], [15, 15], 15)
    assert [status(data, level, direction="rising") for level in (25, 0)] == ["demonstrated", "not demonstrated"]
    assert [status(data, level, direction="falling") for level in (25, 0)] == ["not demonstrated", "demonstrated"]


def test_trials_against_the_assumption_are_named_and_others_are_not():
    falls_back = verdict(table([2, 6, 12], [20, 60, 30], 60), 8, direction="rising")
    assert falls_back["status"] == "not demonstrated" and "lower at level 12 than at level 6" in falls_back["text"]
    steep = {"direction": "rising", "least_steepness": 0.8}
    ceiling = verdict(table([6, 8, 10], [88, 88, 92], 100), 10.5, **steep)
    assert ceiling["status"] == "demonstrated" and "speak against this assumption" in ceiling["text"]
    assert "0.8 logits" in ceiling["text"] and "0.8 logits" in ceiling["assumptions"][-1]
    for data in (table([2, 6, 10], [30, 30, 30], 30), ideal("field", 6, 1000)):
        assert verdict(data, 10, **steep)["objection"] is None


@pytest.mark.slow
def test_a_right_simulation_saves_trials_and_a_small_or_flat_one_does_not():
    field = table([7], [20], 25)
    simulation = ideal("simulation", 6, 20_000)
    assert status([simulation, field], 10, direction="rising") != "demonstrated"
    shared = verdict([simulation, field], 10, steepness_share=0.8)
    assert shared["status"] == "demonstrated" and "0.8 as steep as 'simulation'" in shared["text"]
    fall = special.logit(0.9) - special.logit(shared["levels"][0]["bound"])
    assert 0.95 * 0.8 * 3 < fall < 0.8 * 3
    turns = simulation.assign(successes=np.where(LEVELS == 9, 10_000, simulation.successes))
    for other in (ideal("simulation", 6, 30), ideal("simulation", 3, 20_000, ceiling=0.89), turns):
        assert verdict([other, field], 10, steepness_share=0.8, draws=200)["lower_bound"] < 0.9
    mirrored = [part.assign(sir=-part.sir) for part in (simulation, field)]
    assert verdict(mirrored, -10, steepness_share=0.8)["p_value"] == pytest.approx(shared["p_value"])


def test_the_tipping_point_is_the_least_that_would_do():
    field = table([7, 10], [20, 5], [25, 5])
    for data, key, step in (
        ([field], "least_steepness", 0.01),
        ([ideal("ms", 6, 9999), field], "steepness_share", 0.01),
    ):
        point = verdict(data, 10)["tipping_point"]
        bounds = [verdict(data, 10, **point | {key: point[key] - less})["lower_bound"] for less in (step, 0)]
        assert bounds[0] < 0.9 <= bounds[1]
    assert verdict(table([7, 10], [20, 28], [25, 30]), 10)["tipping_point"] is None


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


@pytest.mark.slow
def test_one_level_has_a_verdict_and_no_curve(tmp_path):
    assert [status(table([10], [n], n), 10) for n in (28, 29)] == ["not demonstrated", "demonstrated"]
    rows = table([3, 8, 8], [9, 35, 33], 35, jammer=["spot", "spot", "noise"])
    results = fuse(rows, by="jammer", require=8, at=5, draws=500)
    saved = save(results, tmp_path, track=False)["conditions"]
    assert [each["verdict"]["status"] for each in saved.values()] == ["not demonstrated", "demonstrated"]
    assert saved["noise"]["curve"] is None and saved["spot"]["curve"] and saved["noise"].keys() == saved["spot"].keys()
    assert "--at has no answer" in results["noise"].warnings[0] and "no curve" in results["noise"]._repr_html_()
    with pytest.raises(InputError, match="under 'noise' is at level 8, so there is no curve"):
        gain(results["spot"], results["noise"])


def simulated(stage, simulation, seed, inflection=3):
    return ideal(stage, inflection, 200).assign(origin=origin_text("policy", [], simulation, seed))


def test_a_simulation_is_judged_only_if_it_is_named(tmp_path):
    for data, name in ((ideal("MS", 3, 200), "ms"), (simulated("field", "a1", 0), "field")):
        unnamed = verdict(data, 10)
        assert unnamed["status"] == "not demonstrated" and "no field trials" in unnamed["text"]
        named = fuse(data, require=10, reference=name, draws=500)
        assert named.verdicts[0]["status"] == "demonstrated" and "confidence in simulation:" in str(named)
        assert f"{data.stage[0]}, in simulation" in named._repr_html_()
        counts = f"{save(named, tmp_path, report=False, track=False)['folder']}/counts.csv"
        assert "no field trials" in verdict(counts, 10)["text"]
    assert fuse([simulated("field", "a1", 0), ideal("HWIL", 3, 5)], draws=200).reference.name == "HWIL"


def test_simulations_from_one_seed_are_refused():
    first, field = simulated("ms", "a1", 0), ideal("field", 3, 5)
    with pytest.raises(InputError, match="the stages 'ms' and 'hwil' were simulated with the same seed"):
        fuse([first, simulated("hwil", "b2", 0, inflection=4), field])
    with pytest.raises(InputError, match="two parts of the stage 'ms'"):
        fuse([first, simulated("ms", "b2", 0, inflection=4), field])
    fuse([first, simulated("hwil", "b2", 1), field], draws=200)
    unrecorded = simulated("hwil", "b2", 0).assign(origin="simulated by jamlab: policy simulation=b2")
    with pytest.raises(InputError, match="same seed"):
        fuse([first, unrecorded, field])


def test_days_are_counted_and_one_day_shows_nothing():
    def by_day(successes):
        return verdict(table([10] * len(successes), successes, 20, day=range(len(successes))), 10)

    six = by_day([20] * 6)
    assert six["status"] == "demonstrated" and six["days"] == {"count": 6, "bad_share": pytest.approx(0.393, abs=1e-3)}
    assert "rests on 6 days" in six["text"] and "40% of all are bad" in six["text"]
    assert by_day([20, 20, 20, 19, 19, 19])["status"] == "demonstrated"
    assert by_day([20, 20, 20, 20, 20, 17])["status"] == "not demonstrated"
    one = verdict(table([10], [500], 500, day=1), 10)
    assert one["status"] == "not demonstrated" and "share one 'day'" in one["text"]
    elsewhere = table([10, 2, 2, 2], [90, 3, 4, 3], [90, 9, 9, 9], day=[1, 2, 3, 4])
    assert status(elsewhere, 10, floor=0, ceiling=1) == "not demonstrated"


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


def test_each_requirement_has_its_own_next_trials():
    levels, won = np.array([2, 6, 10]), np.array([1, 12, 20])
    for found in fuse(table(levels, won, 20), require=[10, "6:0.5"], draws=500).verdicts:
        needed, asked = found["next_trials"]["trials"], f"{found['sir']}:{found['rate']}"
        more = [n * (levels == found["sir"]) for n in (needed - 1, needed)]
        assert [status(table(levels, won + n, 20 + n), asked) for n in more] == ["not demonstrated", "demonstrated"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"least_steepness": 1}, "--direction rising"),
        ({"steepness_share": 0.8}, "give a simulation's trials too"),
        ({"steepness_share": 1.2}, "steepness_share"),
        ({"steepness_share": 0.8, "least_steepness": 1}, "not both"),
        ({"least_steepness": 1, "direction": "rising", "require": None}, "give a requirement"),
    ],
)
def test_an_assumption_is_honoured_or_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        fuse(ideal("field", 5, 10), **{"require": 9} | options)
