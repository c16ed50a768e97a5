"""No column is dropped in silence."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from jamlab.errors import InputError
from jamlab.fusion.input.further_columns import CONDITIONS


@pytest.fixture(scope="module")
def trials():
    random = np.random.default_rng(3)
    levels = np.repeat([2.0, 4, 6, 8, 10], 40)
    return pd.DataFrame({"sir": levels, "success": random.random(200) < 1 / (1 + np.exp(6 - levels))})


def only_failures(frame, texts):
    return np.where(frame.success, "", np.resize(texts, len(frame)))


HARMLESS = [
    ("x", lambda frame: range(1001, 1201), "a serial number"),
    ("x", lambda frame: [f"T-{n}" for n in range(200)], "a serial number"),
    ("run", lambda frame: range(200), "a serial number"),
    ("trial", lambda frame: frame.groupby("sir").success.rank(method="first"), "a serial number"),
    ("x", lambda frame: [f"saw {n} birds today" for n in range(200)], "remarks"),
    ("x", lambda frame: only_failures(frame, ["lost lock", "", "no track"]), "remarks"),
    ("Notes", lambda frame: only_failures(frame, ["timeout"]), "remarks"),
    ("comment", lambda frame: np.where(frame.success, "ok", np.resize(["ok", "late"], 200)), "remarks"),
    ("failure", lambda frame: only_failures(frame, ["timeout"]), "restates the outcome"),
    ("x", lambda frame: np.where(frame.success, "pass", "fail"), "restates the outcome"),
    ("delay", lambda frame: np.where(frame.success, np.sqrt(frame.index), np.nan), "recorded for one outcome only"),
    ("radar", lambda frame: "R2", "constant"),
    ("range", lambda frame: 100 / frame.sir, "restates the level"),
    ("wind", lambda frame: np.random.default_rng(0).random(200), "a measured number"),
]


@pytest.mark.parametrize(("name", "cells", "reason"), HARMLESS)
def test_harmless_columns_are_left_out_and_listed(read, rows, trials, name, cells, reason):
    frame = trials.assign(**{name: cells(trials)})
    for source in (frame, frame.to_csv(index=False)):
        records = read(source, for_verdict=True)
        assert records.left_out == {name: reason}
        assert list(map(str, records.flags)) == [f"left out: '{name}' ({reason})"]
    assert rows(frame) == rows(trials)


def test_long_files_with_serial_numbers_and_timestamps(read):
    count = 3000
    times = pd.date_range("2025-03-01", periods=count, freq="min").astype(str).tolist()
    times[-1] = times[-2]  # a repeat long after the start
    frame = pd.DataFrame({"k": range(count), "when": times, "sir": 1, "success": np.arange(count) % 2})
    for table in (frame, frame.sample(frac=1, random_state=0)):
        records = read(table.to_csv(index=False))
        assert records.left_out == {"k": "a serial number"}
        assert records.conditions[""][0].rows.trials.tolist() == [1440, 1440, 120]


def test_columns_that_restate_counts_or_stages(read):
    records = read(
        "stage,site,sir,successes,trials,Pd,lost,score\n"
        "sim,desk,1,30,90,33%,60,30/90\nsim,desk,1,80,90,89%,10,80/90\nsim,desk,2,85,90,94%,5,85/90\n"
        "field,range,1,1,6,17%,5,1/6\nfield,range,2,5,6,83%,1,5/6\n"
    )
    expected = dict.fromkeys(["Pd", "lost", "score"], "restates the counts")
    assert records.left_out == expected | {"site": "constant within each stage"}


def test_a_rate_in_tenths_restates_the_counts(read):
    text = "sir,successes,trials,x\n4,10,30,0.3\n6,20,30,0.7\n6,1,30,0\n8,30,30,1\n"
    assert read(text).left_out == {"x": "restates the counts"}


def campaign(levels, shifts, **columns):
    chances = 1 / (1 + np.exp(6 - levels + shifts))
    return pd.DataFrame({"sir": levels, "success": np.random.default_rng(1).random(levels.size) < chances, **columns})


GRID, SECOND = np.repeat([2.0, 4, 6, 8, 10, 12], 50), np.arange(300) % 2
SPREAD = np.random.default_rng(2).uniform(0, 1, (2, 300))
NAMES = np.array(["spot", "barrage"])
WITH_CONDITIONS = {
    "one trial a row": campaign(GRID, 2.5 * SECOND, x=NAMES[SECOND]),
    "continuous levels": campaign(12 * SPREAD[0], 2.5 * SECOND, x=NAMES[SECOND]),
    "without any effect": campaign(GRID, 0, x=NAMES[SECOND]),
    "a number that was set": campaign(GRID, 0, x=np.resize([9.3, 9.5, 9.7, 9.9, 10.1, 10.3, 10.5], 300)),
    "a level each": pd.DataFrame({"x": NAMES, "sir": [4, 10], "successes": [9, 30], "trials": 30}),
    "tried at other levels": campaign(GRID, 6 * (GRID > 7), x=NAMES[1 * (GRID > 7)]),
    "curves that cross": campaign(GRID, 0.9 * SECOND * (GRID - 6), x=NAMES[SECOND]),
    "blank for the usual case": campaign(GRID, 9 * (SPREAD[1] < 0.1), x=np.where(SPREAD[1] < 0.1, "barrage", "")),
    "a condition that always wins": campaign(
        GRID, 99 * (SPREAD[1] < 0.1), x=np.where(SPREAD[1] < 0.1, "full power", "")
    ),
    "conditions kept under notes": campaign(GRID, 2.5 * SECOND, notes=NAMES[SECOND]),
    "within days": campaign(GRID, 3 * SECOND + np.arange(300) % 5 - 2, x=NAMES[SECOND], day=np.arange(300) % 5),
    "a day each": campaign(GRID, 3 * SECOND, x=NAMES[SECOND], day=np.arange(300) % 6),
    "numbered conditions": campaign(GRID, 5 * (np.arange(300) % 10 == 3), test=np.arange(300) % 10),
    "an id of something else": pd.DataFrame({"jammer_id": [1, 2, 3], "sir": 9, "successes": [3, 27, 28], "trials": 30}),
    "two rows at one level": pd.DataFrame({"x": NAMES, "sir": 10, "successes": [30, 0], "trials": [30, 5]}),
    "beside a large simulation": pd.DataFrame(
        {"stage": ["ms", "ms", "ft", "ft"], "x": [*NAMES] * 2, "sir": 9, "successes": [9e9, 9e9, 20, 9]}
    ).assign(trials=[1e10, 1e10, 20, 20]),
}


@pytest.mark.parametrize("case", WITH_CONDITIONS)
def test_a_verdict_asks_about_a_condition_and_a_curve_lists_it(read, case):
    with pytest.raises(InputError, match=r"what is the column '(x|notes|test|jammer_id)'\?"):
        read(WITH_CONDITIONS[case], for_verdict=True)
    [(name, why)] = read(WITH_CONDITIONS[case]).left_out.items()
    assert why == CONDITIONS
    assert read(WITH_CONDITIONS[case], ignore=name, for_verdict=True).left_out == {name: "as asked"}


@pytest.mark.slow
def test_a_small_file_needs_neither_pandas_nor_scipys_statistics(saved):
    path = saved("crew,sir,successes,trials\na,1,2,9\nb,1,3,9\na,2,7,9\nb,2,6,9\n")
    script = (
        "import sys; from jamlab.fusion.input import read_records, settings;"
        "assert read_records(sys.argv[1], settings.ReadSettings()).left_out.keys() == {'crew'};"
        "assert not {'pandas', 'scipy.stats', 'openpyxl'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, path], check=True)
