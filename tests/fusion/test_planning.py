"""Campaigns are drawn as `plan` advises, by plain code, and then judged."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from jamlab.errors import InputError
from jamlab.fusion import FusionSettings, fuse, generate, plan, save_plan
from jamlab.fusion.axis import Axis
from jamlab.fusion.decision.verdict import Judge
from jamlab.fusion.records import Rows, Stage

BASE = {"inflection": 6, "steepness": 1, "ray": False}


def drawn(advice, random, inflection, steepness, day_sd=0, ceiling=1, log=False, **_):
    days = advice["days"] or 1
    table = pd.DataFrame([{"day": day, **row} for day in range(days) for row in advice["levels"]])
    distance = np.log10(table.sir / inflection) if log else table.sir - inflection
    rates = ceiling * special.expit(steepness * (distance + random.normal(0, day_sd, days)[table.day]))
    return table.assign(successes=random.binomial(table.trials, rates)).iloc[:, 0 if advice["days"] else 1 :]


def demonstrates(table, advice):
    """Without the plan's own criterion, and without a fit."""
    settings = FusionSettings.parse(advice["judged_by"] | {"plan": None})
    axis = Axis(log=settings.log)
    counts = (np.asarray(table[name], float) for name in ("sir", "successes", "trials"))
    stage = Stage.from_rows("field", Rows(*counts, table.day.to_numpy() if "day" in table else None))
    judge = Judge([axis.placed(stage)], None, axis, settings, named=False)
    return all(judge.status(each) == "demonstrated" for each in settings.requirements)


def meets_criterion(table, advice):
    return all(table.successes[table.sir == each["sir"]].sum() >= each["successes"] for each in advice["criterion"])


def simulation(trials=20_000):
    levels = np.arange(0, 12.5, 0.5)
    successes = np.round(trials * special.expit(levels - 6))
    return pd.DataFrame({"stage": "simulation", "sir": levels, "successes": successes, "trials": trials})


def field(level, successes, trials, **columns):
    return pd.DataFrame({"stage": "field", "sir": [level], "successes": successes, "trials": trials} | columns)


@pytest.mark.parametrize(
    "options",
    [
        {"require": 10},
        {"require": 9},
        {"require": ["11", "8:0.75"], "ceiling": 0.97},
        {"require": ["11", "8:0.75", "8:0.6:0.99"], "least_steepness": 0.8},
        {"require": 9.5, "levels": [3, 6, 9, 12]},
        {"require": 12, "inflection": 40, "steepness": -7, "log": True, "least_steepness": 6},
        {"require": 10.5, "day_sd": 1},
        {"require": 11, "day_sd": 1.5, "days": 8, "least_steepness": 0.6},
    ],
    ids=str,
)
@pytest.mark.slow
def test_campaigns_drawn_as_advised_are_demonstrated_about_four_times_in_five(options):
    options, random = BASE | options, np.random.default_rng(7)
    planned = plan(**options)
    advice = planned.to_dict()
    tables = [drawn(advice, random, **options) for _ in range(200)]
    outcomes = [demonstrates(table, advice) for table in tables]
    assert 0.72 <= np.mean(outcomes) <= 0.9
    assert all(passed for table, passed in zip(tables, outcomes, strict=True) if meets_criterion(table, advice))
    assert {row["sir"] for row in advice["levels"]} <= set(options.get("levels") or tables[0].sir)
    for outcome in (False, True):
        result = fuse(tables[outcomes.index(outcome)], plan=planned, draws=500)
        assert (result.to_dict()["verdict"]["status"] == "demonstrated") is outcome


def test_a_steepness_saves_trials_at_a_stated_risk():
    steep = plan(require=10, least_steepness=0.8, **BASE).to_dict()
    assert steep["criterion"] == [{"sir": 7.25, "trials": 18, "successes": 13}]
    assert steep["without_assumption"]["criterion"] == [{"sir": 10, "trials": 46, "successes": 45}]
    rates = [special.expit(1.25), 0.9 * special.expit(1.25), 0.9]
    assert [steep["chance"], *steep["false_pass"].values()] == pytest.approx(stats.binom.sf(12, 18, rates))
    assert plan(require=10, least_steepness=3, **BASE).to_dict()["trials"] == 46


def test_a_simulation_alone_gives_the_curve_and_its_share_saves_trials():
    assert plan(simulation(), require=10, draws=500).to_dict()["trials"] == 46
    shared = plan(simulation(), require=10, steepness_share=0.8, draws=500)
    [order] = shared.to_dict()["criterion"]
    assert 18 <= order["trials"] <= 26
    for successes, passes in ((order["successes"], True), (order["successes"] - 1, False)):
        judged = fuse([simulation(), field(order["sir"], successes, order["trials"])], plan=shared, draws=200)
        assert (judged.verdicts[0]["lower_bound"] >= 0.9) is passes
    assert plan(simulation(), require=10, reference="simulation", draws=500).to_dict()["trials"] == 0


def test_a_plan_in_stages_is_judged_at_each_look(tmp_path):
    planned = plan(require=10, stages=3, **BASE)
    advice = planned.to_dict()
    ends = np.array([stage["trials"] for stage in advice["stages"]])
    failures = np.cumsum(np.random.default_rng(0).random((50_000, ends[-1])) > special.expit(4), axis=1)[:, ends - 1]
    passes = failures <= [stage["failures"] for stage in advice["stages"]]
    stops = passes | (failures > advice["stages"][-1]["failures"])
    assert advice["chance"] == pytest.approx(passes.any(axis=1).mean(), abs=0.01)
    assert advice["mean_trials"] == pytest.approx(ends[stops.argmax(axis=1)].mean(), abs=0.5)
    assert advice["mean_trials"] < 46

    path = f"{save_plan(planned, tmp_path, track=False)['folder']}/plan.json"

    def judged(failed, trials, **columns):
        return fuse(field(10, trials - failed, trials, **columns), plan=path).verdicts[0]

    assert judged(0, 29)["status"] == "not demonstrated"  # which would pass, if it were the only look
    assert f"goes on to {ends[1]} trials" in judged(1, ends[0])["text"]
    second = judged(1, ends[1])
    assert second["status"] == "demonstrated" and second["lower_bound"] >= 0.9
    assert judged(3, ends[2])["lower_bound"] < 0.9 and judged(3, 1000)["status"] == "not demonstrated"
    assert judged(12, ends[0])["status"] == "not met"
    assert judged(0, ends[0], day=1)["status"] == "not demonstrated"


def test_nothing_that_a_plan_fixed_can_be_changed(tmp_path):
    planned = plan(require=10, stages=2, unit="dB", **BASE)
    data = field(10, 40, 40)
    for options in ({"require": 9}, {"rate": 0.8}, {"direction": "rising"}, {"accept_borrowed": True}):
        with pytest.raises(InputError, match="differs from the plan's"):
            fuse(data, plan=planned, **options)
    assert fuse(data, plan=planned, require=10).verdicts[0]["status"] == "demonstrated"
    with pytest.raises(InputError, match="its levels are in dB"):
        fuse(data, plan=planned, unit="km")
    edited = planned.to_dict()
    edited["judged_by"]["plan"]["stages"][0][0] = 29
    (tmp_path / "plan.json").write_text(json.dumps(edited))
    with pytest.raises(InputError, match="do not keep the error within 5%"):
        fuse(data, plan=tmp_path)
    stopped_early = fuse(data, plan=plan(require=10, **BASE)).verdicts[0]
    assert stopped_early["status"] == "not demonstrated" and "comes to 46 trials" in stopped_early["text"]
    topped_up = pd.concat([field(7.25, 9, 18), field(10, 29, 29)])
    judged = fuse(topped_up, plan=plan(require=10, least_steepness=0.8, **BASE), draws=500).verdicts[0]
    assert judged["status"] == "not demonstrated" and "18 trials in all" in judged["text"]


def test_the_trials_so_far_count_and_their_curve_is_the_truth():
    so_far = pd.DataFrame({"sir": [4, 6, 8, 10], "successes": [36, 150, 264, 12], "trials": [300, 300, 300, 12]})
    advice, random = plan(so_far, require=10, ray=False).to_dict(), np.random.default_rng(8)
    assert advice["trials"] < 46
    outcomes = []
    for rate in random.choice(fuse(so_far).curves.rates([10])[0], 300):
        more = np.array([0, 0, 0, advice["trials"]])
        table = so_far.assign(successes=so_far.successes + random.binomial(more, rate), trials=so_far.trials + more)
        outcomes.append(demonstrates(table, advice))
    assert 0.72 <= np.mean(outcomes) <= 0.9
    assert plan(so_far, require="8:0.8", ray=False).to_dict()["trials"] == 0
    with pytest.raises(InputError, match="fixed before the first trial"):
        plan(so_far, require=10, stages=2)


def test_each_condition_gets_a_plan_even_from_one_level():
    plans = plan(
        pd.concat([field(10, 20, 20, jammer="spot"), field(10, 40, 40, jammer="noise")]), by="jammer", require=10
    )
    assert {key: each["trials"] for key, each in plans.to_dict()["conditions"].items()} == {"noise": 0, "spot": 9}
    with pytest.raises(InputError, match="no curve to expect"):
        plan(field(10, 20, 20), require=9)


def test_what_no_campaign_can_show_is_said():
    hopeless = plan(require=7, **BASE)
    assert hopeless.to_dict()["trials"] is None and "the true rate falls short" in str(hopeless)
    unseen = plan(require=14, levels=[6, 12], **BASE)
    assert unseen.to_dict()["trials"] is None and "Out of reach" in str(unseen)
    assert plan(require=14, levels=[6, 12], direction="rising", **BASE).to_dict()["trials"] < 50
    doubtful = plan(pd.DataFrame({"sir": [4, 8], "successes": [2, 19], "trials": 20}), require=8, ray=False).to_dict()
    assert doubtful["trials"] is None and 0.5 < doubtful["probability_of_meeting"] < 0.8
    assert doubtful["if_as_estimated"]["trials"] > 100


def test_the_plan_is_the_same_on_ray(ray_session):
    options = BASE | {"require": 12, "day_sd": 1}
    assert plan(**options | {"ray": True}).to_dict() == plan(**options).to_dict()


@pytest.mark.parametrize("levels", [[10], [4, 6, 8, 10]])
def test_the_rate_expected_is_the_mean_over_days_that_scatter(levels):
    """At one level, and with many days, the fit has no effect for each day."""
    days = {"count": 200, "sd": 1.5}
    stage = {"name": "field", "inflection": 6, "steepness": 1, "levels": levels, "trials": 10, "days": days}
    table = generate({"stages": [stage]})
    there = table[table.sir == 10]
    advice = plan(table, require="10:0.99", floor=0, ceiling=1, ray=False).to_dict()
    assert advice["requirements"][0]["expected_rate"] == pytest.approx(there.successes.mean() / 10, abs=0.01)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"inflection": 6, "steepness": 1}, "--require"),
        ({"require": 9}, "trials so far"),
        ({"require": 9, "inflection": 6}, "--steepness"),
        ({"require": 9, "day_sd": 1}, "assumed curve"),
        (BASE | {"require": 9, "days": 3, "trials_a_day": 5}, "finds the other"),
        (BASE | {"require": 9, "log": True, "inflection": 0}, "must be positive"),
        (BASE | {"require": 9, "reference": "field"}, "--reference describes trials"),
        (BASE | {"require": 9, "steepness_share": 0.8}, "give a simulation"),
        (BASE | {"require": [9, 10], "stages": 2}, "one requirement"),
        (BASE | {"require": 9, "stages": 2, "days": 4}, "takes no days"),
        (BASE | {"require": 9.5, "stages": 2, "levels": [9, 12]}, "has one level"),
    ],
)
def test_bad_settings_are_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        plan(**options)
