"""Campaigns are drawn as `plan` advises, by plain code, and then judged."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

from jamlab.errors import InputError
from jamlab.fusion import fuse, plan
from jamlab.fusion.decision.evidence import confidence_above
from jamlab.fusion.records import Rows, Stage

BASE = {"inflection": 6, "steepness": 1, "ray": False}


def drawn(advice, random, inflection, steepness, day_sd=0, ceiling=1, log=False, **_):
    days = advice["days"] or 1
    table = pd.DataFrame([{"day": day, **row} for day in range(days) for row in advice["levels"]])
    distance = np.log10(table.sir / inflection) if log else table.sir - inflection
    rates = ceiling * special.expit(steepness * (distance + random.normal(0, day_sd, days)[table.day]))
    return table.assign(successes=random.binomial(table.trials, rates)).iloc[:, 0 if advice["days"] else 1 :]


def demonstrates(table, requirements, log=False):
    place = np.log10 if log else np.asarray
    counts = (np.asarray(column, float) for column in (place(table.sir), table.successes, table.trials))
    stage = Stage.from_rows("", Rows(*counts, table.day.to_numpy() if "day" in table else None))
    return all(confidence_above(stage, place(each["sir"]), each["rate"]) >= each["confidence"] for each in requirements)


@pytest.mark.parametrize(
    "options",
    [
        {"require": 10},
        {"require": 9},
        {"require": ["11", "8:0.75"], "ceiling": 0.97},
        {"require": 9.5, "levels": [3, 6, 9, 12]},
        {"require": 12, "inflection": 40, "steepness": -7, "log": True},
        {"require": 10.5, "day_sd": 1},
        {"require": 11, "day_sd": 1.5, "days": 8},
    ],
    ids=str,
)
def test_campaigns_drawn_as_advised_are_demonstrated_about_four_times_in_five(options):
    options, random = BASE | options, np.random.default_rng(7)
    advice = plan(**options).to_dict()
    tables = [drawn(advice, random, **options) for _ in range(300)]
    outcomes = [demonstrates(table, advice["requirements"], options.get("log", False)) for table in tables]
    assert 0.72 <= np.mean(outcomes) <= 0.9
    assert {row["sir"] for row in advice["levels"]} <= set(options.get("levels") or tables[0].sir)
    for outcome in (False, True):
        result = fuse(tables[outcomes.index(outcome)], require=options["require"], log=options.get("log", False))
        assert (result.to_dict()["verdict"]["status"] == "demonstrated") is outcome


def test_the_trials_so_far_count_and_their_curve_is_the_truth():
    so_far = pd.DataFrame({"sir": [4, 6, 8, 10], "successes": [36, 150, 264, 12], "trials": [300, 300, 300, 12]})
    advice, random = plan(so_far, require=10, ray=False).to_dict(), np.random.default_rng(8)
    assert advice["trials"] < plan(require=10, **BASE).to_dict()["trials"]
    outcomes = []
    for rate in random.choice(fuse(so_far).curves.rates([10])[0], 300):
        more = {"sir": 10, "successes": random.binomial(advice["trials"], rate), "trials": advice["trials"]}
        outcomes.append(
            demonstrates(
                pd.DataFrame([*so_far.to_dict("records"), more]).groupby("sir").sum().reset_index(),
                advice["requirements"],
            )
        )
    assert 0.72 <= np.mean(outcomes) <= 0.9
    assert plan(so_far, require="8:0.8", ray=False).to_dict()["trials"] == 0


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
    assert plan(require=11, **BASE | {"ray": True}).to_dict() == plan(require=11, **BASE).to_dict()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"inflection": 6, "steepness": 1}, "--require"),
        ({"require": 9}, "trials so far"),
        ({"require": 9, "inflection": 6}, "--steepness"),
        ({"require": 9, "day_sd": 1}, "assumed curve"),
        (BASE | {"require": 9, "days": 3, "trials_a_day": 5}, "finds the other"),
        (BASE | {"require": 9, "levels": [9]}, "at least two"),
        (BASE | {"require": 9, "reference": "field"}, "--reference describes trials"),
    ],
)
def test_bad_settings_are_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        plan(**options)
