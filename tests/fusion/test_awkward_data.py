"""Data that are readable but hard, each with its right outcome."""

import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from jamlab.errors import InputError
from jamlab.fusion import METHODS, fuse, generate


def table(stage, levels, successes, trials):
    return pd.DataFrame({"stage": stage, "sir": levels, "successes": successes, "trials": trials})


def kinds(result):
    return {warning.partition(":")[0] for warning in result.warnings}


def estimate(result, stage=-1):
    return result.to_dict()["stages"][stage]["maximum_likelihood"]


def test_plain_data_raise_no_alarm(table_b):
    result = fuse(table_b)
    assert estimate(result) == pytest.approx(
        {"alpha": 0, "beta": -math.log(4), "inflection": 0, "deviance": 0}, abs=1e-5
    )
    assert result.trusted
    assert kinds(result) == {"extrapolation"}  # 90% success lies beyond the levels tried
    rich = fuse(table_b.assign(successes=table_b.successes * 10**7, trials=10**8))
    assert rich.required_level() == pytest.approx(1.584963, abs=1e-3)


def test_separation_is_flagged_and_the_interval_spans_the_gap():
    result = fuse(pd.DataFrame({"sir": [1, 2, 3, 4], "success": [0, 0, 1, 1]}))
    inflection = result.to_dict()["inflection"]
    assert result.trusted and "separation" in kinds(result)
    assert inflection["median"] == pytest.approx(2.5, abs=0.1)
    assert inflection["low"] < 2 and inflection["high"] > 3


def test_a_field_of_successes_gives_only_a_bound(table_b):
    result = fuse([table_b.assign(stage="simulation"), table("field", [1, 2], 5, 5)], require=2)
    assert result.trusted
    assert any("'field' has only successes, so alone it gives only a bound" in text for text in result.warnings)
    assert result.to_dict()["verdict"]["reference_probability"] < 1 - 0.9**10


@pytest.mark.parametrize("trials", [20, 10**6])
@pytest.mark.slow
def test_a_field_tried_at_one_level_fixes_the_rate_there(table_b, trials):
    result = fuse([table_b.assign(stage="simulation"), table("field", [1.0], 0.75 * trials, trials)])
    assert all(fit.diagnostics.passed for fit in result.fits.values()) and "one level" in kinds(result)
    assert result.rate_at(1)["median"] == pytest.approx(0.75, abs=0.3 / trials**0.5)


@pytest.mark.parametrize(("scale", "shift"), [(1, -100), (1e9, 0), (1e-9, 0), (-1, 0), (1e-3, 1e4)])
def test_results_move_with_the_unit_origin_and_direction(table_b, scale, shift):
    both = pd.concat([table_b, table_b.assign(stage="sim", sir=table_b.sir + 0.5)])
    plain, moved = fuse(both), fuse(both.assign(sir=both.sir * scale + shift))
    assert (moved.curves.inflection - shift) / scale == pytest.approx(plain.curves.inflection, rel=1e-4, abs=1e-4)
    assert (moved.required_level(0.7) - shift) / scale == pytest.approx(plain.required_level(0.7), rel=1e-4)
    assert kinds(moved) == kinds(plain)


@pytest.mark.parametrize(
    ("successes", "trials"),
    [([23, 195], 200), ([2, 3, 10], 10), ([73684, 84847, 85061], 10**5), ([960, 955, 962], 1000)],
)
def test_data_that_leave_the_floor_and_ceiling_open_still_converge(successes, trials):
    result = fuse(table("field", range(len(successes)), successes, trials))
    assert result.trusted
    fitted = result.curves.rates(range(len(successes))).mean(axis=1)
    assert fitted == pytest.approx(np.divide(successes, trials), abs=0.7 / trials**0.5)


def test_the_papers_prior_is_flagged_where_the_unit_matters(table_b):
    assert "prior" not in kinds(fuse(table_b, "paper"))
    assert "prior" in kinds(fuse(table_b.assign(sir=table_b.sir - 100), "paper"))


def test_row_order_and_single_trials_change_nothing(table_b):
    single = pd.DataFrame(
        [("field", row.sir, int(trial < row.successes)) for row in table_b.itertuples() for trial in range(10)],
        columns=["stage", "sir", "success"],
    )
    assert (
        fuse(table_b).to_dict()
        == fuse(table_b[::-1]).to_dict()
        == fuse(single.sample(frac=1, random_state=0)).to_dict()
    )


@pytest.mark.parametrize("method", METHODS)
def test_weight_zero_equals_leaving_the_stage_out(method):
    data = generate("example-1")
    weighted = fuse(data, method, weights={"ms": 0}, draws=300).to_dict()
    assert weighted | {"settings": None} == fuse(data[data.stage != "MS"], method, draws=300).to_dict() | {
        "settings": None
    }


def test_a_weight_counts_trials_at_that_share(table_b):
    tenfold = table("sim", table_b.sir + 1, 10 * table_b.successes, 100)
    weighted = fuse([table_b, tenfold], weights={"sim": 0.1})
    thinned = fuse([table_b, table_b.assign(stage="sim", sir=table_b.sir + 1)])
    for method, fit in weighted.fits.items():
        assert np.median(fit.curves.inflection) == pytest.approx(
            np.median(thinned.fits[method].curves.inflection), abs=0.03
        )


def test_a_large_simulation_cannot_outvote_the_field(table_b):
    result = fuse(
        [table("simulation", table_b.sir, 100 * table_b.successes, 1000), table_b.assign(sir=table_b.sir + 5)]
    )
    summary = result.to_dict()
    assert "conflict" in kinds(result)
    assert summary["inflection"]["median"] == pytest.approx(5, abs=0.15)
    assert summary["comparison"]["pooled"]["inflection"]["median"] == pytest.approx(0.02, abs=0.03)
    shift = summary["stages"][0]["bias"]["shift"]
    assert -6 < shift["low"] < -5 < shift["high"] < -3.5  # the field alone leaves room for a low ceiling


@pytest.mark.slow
def test_stages_30_db_apart():
    data = generate("no-bias")
    apart = data.assign(sir=data.sir + 30 * (data.stage == "FT"))
    result = fuse(apart)
    inflection = result.to_dict()["inflection"]
    assert result.trusted and "conflict" in kinds(result)
    assert 35.5 < inflection["low"] < 37 < inflection["high"] < 38.5
    for kernel in ("epanechnikov", "gaussian"):
        paper = fuse(apart, "paper", kernel=kernel)
        assert paper.trusted and "edge" in kinds(paper)


@pytest.mark.slow
def test_a_million_rows_give_the_same_draws_as_their_counts(tmp_path):
    random = np.random.default_rng(0)
    levels = random.integers(0, 21, 10**6) / 2
    field = random.random(10**6) < 0.01
    won = random.random(10**6) < special.expit(levels - np.where(field, 7, 4))
    rows = pd.DataFrame({"stage": np.where(field, "FT", "MS"), "sir": levels, "success": won.astype(int)})
    rows.to_csv(tmp_path / "million.csv", index=False)
    counted = rows.groupby(["stage", "sir"]).success.agg(successes="sum", trials="size")

    result = fuse(tmp_path / "million.csv")

    assert [stage.levels.size for stage in result.stages] == [21, 21]
    assert result.to_dict() == fuse(counted).to_dict()
    assert result.trusted and fuse(counted, "paper").trusted
    assert result.to_dict()["inflection"]["mean"] == pytest.approx(7, abs=0.1)


def test_very_many_distinct_levels_are_merged_without_moving_the_curve():
    random = np.random.default_rng(1)
    levels = random.uniform(0, 10, 30_000)
    rows = pd.DataFrame({"sir": levels, "success": random.random(30_000) < special.expit(levels - 7)})
    result = fuse(rows, draws=400, burn_in=100)
    assert "merged levels" in kinds(result) and result.reference.size == 30_000
    residuals = rows.success - special.expit(-(estimate(result)["alpha"] + estimate(result)["beta"] * levels))
    assert [residuals.mean(), (residuals * levels).mean()] == pytest.approx([0, 0], abs=1e-4)


@pytest.mark.slow
def test_stages_order_themselves_only_by_known_names(table_b):
    def order(names, **options):
        return [s.name for s in fuse([table_b.assign(stage=name) for name in names], draws=300, **options).stages]

    assert order(["Field test", "ms", "Hardware-in-the-loop"]) == ["ms", "Hardware-in-the-loop", "Field test"]
    assert order(["b", "a", "c"], reference="B") == order(["c", "a", "b"], reference="b") == ["a", "c", "b"]
    assert order(["a", "b", "c"], order=["c", "b", "a"]) == ["c", "b", "a"]
    for names in (["a", "b"], ["field", "lab"], ["FT", "field"]):
        with pytest.raises(InputError, match="--reference"):
            order(names)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"method": "robsut"}, "did you mean 'robust'"),
        ({"reference": "feild"}, "did you mean 'field'"),
        ({"weights": {"field": 0.5}}, "its weight must be 1"),
        ({"weights": {"field": 0}, "reference": "field"}, "its weight must be 1"),
        ({"weights": {"sim": 2}}, "weights.sim"),
        ({"order": ["field"]}, "name every stage once"),
        ({"ceiling": 0.8}, "never crosses the rate 0.9"),
        ({"floor": 0.6, "ceiling": 0.5}, "floor"),
        ({"rate": 90}, "rate"),
        ({"require": math.nan}, "require"),
        ({"require": "10:90"}, "require.*less than 1"),
        ({"require": "1:0.9:0.9:1"}, "LEVEL:RATE:CONFIDENCE"),
        ({"draws": 10**7}, "limit"),
        ({"sead": 1}, "did you mean 'seed'"),
        ({"ray": False, "address": "127.0.0.1:1"}, "--no-ray"),
    ],
)
def test_bad_settings_are_refused(table_b, options, cause):
    with pytest.raises(InputError, match=cause):
        fuse([table_b, table_b.assign(stage="sim")], **options)


@given(
    st.lists(
        st.tuples(st.sampled_from(["sim", "field"]), st.integers(-3, 3), st.integers(0, 4), st.integers(0, 4)),
        max_size=6,
    ),
    st.sampled_from(list(METHODS)),
    st.sampled_from(["logit", "probit", "cloglog"]),
)
@pytest.mark.slow
def test_any_small_table_gives_a_coherent_answer(rows, method, link):
    rows = [("field", 0, 1, 0), ("sim", 1, 1, 0), *rows]
    data = pd.DataFrame(
        [(s, x, won, won + lost) for s, x, won, lost in rows], columns=["stage", "sir", "successes", "trials"]
    )
    result = fuse(data, method, link=link, require=0.5, draws=100, burn_in=100, extensions=0)
    summary = result.to_dict()
    assert np.all(
        np.diff([np.zeros(101), summary["curve"]["low"], summary["curve"]["high"], np.ones(101)], axis=0) >= 0
    )
    assert summary["inflection"]["low"] <= summary["inflection"]["median"] <= summary["inflection"]["high"]
    assert summary["verdict"]["status"].upper() in str(result)


# Counts as published: Bliss 1935; Racine and others 1986; Venables and Ripley 2002; Dalal, Fowlkes and Hoadley 1989.


@pytest.mark.parametrize(("link", "deviance"), [("logit", 11.23), ("probit", 10.12), ("cloglog", 3.45)])
def test_bliss_beetles(link, deviance):
    doses = [1.6907, 1.7242, 1.7552, 1.7842, 1.8113, 1.8369, 1.8610, 1.8839]
    result = fuse(table("assay", doses, [6, 13, 18, 28, 52, 53, 61, 60], [59, 60, 62, 56, 63, 59, 62, 60]), link=link)
    assert estimate(result)["deviance"] == pytest.approx(deviance, abs=0.005)
    if link == "logit":
        assert [estimate(result)["alpha"], estimate(result)["beta"]] == pytest.approx([60.717, -34.270], abs=0.001)


def test_racine_bioassay():
    result = fuse(table("assay", [-0.86, -0.3, -0.05, 0.73], [0, 1, 3, 5], 5), "paper")
    assert estimate(result)["inflection"] == pytest.approx(-0.109, abs=0.001)
    assert result.curves.inflection.std() == pytest.approx(0.09, abs=0.015)


def test_budworms():
    killed = {"M": [1, 4, 9, 13, 18, 20], "F": [0, 2, 6, 10, 12, 16]}
    result = fuse([table(sex, range(6), counts, 20) for sex, counts in killed.items()], reference="F")
    assert [estimate(result, stage)["inflection"] for stage in (0, 1)] == pytest.approx([2.239, 3.304], abs=0.001)


def test_o_ring_damage_falls_with_temperature():
    damaged = [53, 57, 58, 63, 70, 70, 75]
    sound = [66, 67, 67, 67, 68, 69, 70, 70, 72, 73, 75, 76, 76, 78, 79, 81]
    result = fuse(pd.DataFrame({"sir": damaged + sound, "success": [1] * 7 + [0] * 16}))
    assert estimate(result)["inflection"] == pytest.approx(64.79, abs=0.005)
    assert result.direction == -1
    assert result.to_dict()["required_level"]["sir_if_reached"] < 53
