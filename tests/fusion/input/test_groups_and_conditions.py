"""Days, sorties and batches become groups; `by` gives conditions."""

import datetime

import pandas as pd
import pytest

from jamlab.errors import InputError

# Three days' counts at levels 1 and 2.
COUNTS = [(0, 1, 2, 8), (0, 2, 6, 8), (1, 1, 0, 8), (1, 2, 3, 8), (2, 1, 5, 8), (2, 2, 8, 8)]
JAMMERS = "jammer,sir,successes,trials\nspot,5,30,40\nspot,9,40,40\nBarrage,5,2,12\nbarrage ,9,8,12\n"


def days(name, labels):
    lines = [f"{labels[day]},{level},{won},{tried}" for day, level, won, tried in reversed(COUNTS)]
    return "\n".join([f"{name},sir,successes,trials", *lines])


def single_trials(**columns):
    """`columns` are functions of the day and the trial's number within it."""
    trials = [
        {"sir": level, "success": n < won} | {name: of(day, (level - 1) * 8 + n) for name, of in columns.items()}
        for day, level, won, tried in COUNTS
        for n in range(tried)
    ]
    return pd.DataFrame(trials).sample(frac=1, random_state=0)


@pytest.mark.parametrize(
    "name", ["day", "Test Date", "sortie_no", "FlightID", "batch #", "production lot", "session", "Run", "day of test"]
)
def test_columns_named_like_groups_are_groups(read, rows, name):
    assert rows(days(name, [2, 9, 10])) == {"field": COUNTS}
    records = read(days(name, "abc"))
    assert (records.conditions[""][0].rows.group_column, records.flags) == (name, [])


@pytest.mark.parametrize("style", ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%y", "%d-%b-%y", '"%B %d, %Y"'])
def test_days_keep_their_order_however_dates_are_written(rows, style):
    dates = [datetime.date(2024, 12, 20), datetime.date(2025, 1, 30), datetime.date(2025, 2, 3)]
    assert rows(days("flown", [date.strftime(style) for date in dates])) == {"field": COUNTS}


@pytest.mark.parametrize("name", ["flight level", "time of day", "run time", "crew"])
def test_other_names_are_groups_only_on_request(read, rows, name):
    with pytest.raises(InputError, match=name):
        read(days(name, "abc"), for_verdict=True)
    assert rows(days(name, "abc"), group=name.upper()) == {"field": COUNTS}


@pytest.mark.parametrize(
    ("name", "stamp"),
    [
        ("when", lambda day, n: datetime.datetime(2025, 3, 9 + day, 8, n)),
        ("time", lambda day, n: f"2025-03-{9 + day:02}T08:{n:02}:00Z"),
        ("date", lambda day, n: f"3/{9 + day:0{n % 2 + 1}}/2025 8:{n:02} AM"),
        ("timestamp", lambda day, n: 1_741_500_000 + 86_400 * day + n),
        ("time", lambda day, n: 1_741_500_000 + 86_400 * day + n),
        ("date", lambda day, n: 45_725.3 + day + n / 1000),
    ],
)
def test_a_timestamp_counts_by_its_date(rows, name, stamp):
    assert rows(single_trials(**{name: stamp})) == {"data": COUNTS}


@pytest.mark.parametrize(
    ("other", "reason"),
    [
        (lambda day, n: 2 * day + n % 2, "lies within 'day'"),
        (lambda day, n: 16 * day + n, "a serial number"),
        (lambda day, n: n, "a serial number"),
        (lambda day, n: "L7", "constant"),
    ],
)
def test_the_day_outranks_what_it_holds(read, rows, other, reason):
    frame = single_trials(batch=other, day=lambda day, n: day)
    assert rows(frame) == {"data": COUNTS}
    assert read(frame).left_out == {"batch": reason}


def test_crossed_group_columns_combine(read):
    (stage,) = read(single_trials(day=lambda day, n: day, lot=lambda day, n: n % 2)).conditions[""]
    assert (stage.rows.group_column, stage.rows.groups.tolist()) == ("day, lot", [n // 2 for n in range(12)])


def test_each_stage_has_its_own_groups_or_none(read, rows):
    text = "stage,day,sir,successes,trials\nsim,,1,5,9\nfield,mon,1,2,4\nfield,Mon,1,1,4\n"
    assert rows(text) == {"field": [(0, 1, 3, 8)], "sim": [(1, 5, 9)]}
    with pytest.raises(InputError, match="row 5, column 'day': is blank"):
        read(text + "field,,2,3,4\n")


def test_a_column_of_conditions_is_refused_with_the_choices(read):
    with pytest.raises(InputError, match=r"(?s)column 'jammer'.*--by jammer.*--group jammer.*--ignore jammer"):
        read(JAMMERS, for_verdict=True)


def test_the_three_choices(read, rows):
    assert list(read(JAMMERS, by="Jammer").conditions) == ["Barrage", "spot"]
    assert rows(JAMMERS, "Barrage", by="jammer") == {"field": [(5, 2, 12), (9, 8, 12)]}
    assert rows(JAMMERS, group="jammer")["field"][:2] == [(0, 5, 2, 12), (0, 9, 8, 12)]
    assert read(JAMMERS, ignore=["jammer"]).left_out == {"jammer": "as asked"}
    assert rows(days("day", "abc"), ignore="day")["field"][0] == (1, 0, 8)
    assert list(read(days("day", [2, 9, 10]), by="day").conditions) == ["2", "9", "10"]


def test_a_table_without_the_column_serves_every_condition(read, rows, saved):
    files = [
        saved("jammer,band,sir,successes,trials\nnone,X,1,9,9\nspot,X,1,4,9\nspot,S,1,2,9\n", "field.csv"),
        saved("band,sir,successes,trials\nX,1,60,90\n", "hwil.csv"),
        saved("sir,successes,trials\n1,500,900\n", "sim.csv"),
    ]
    records = read(files, by=("jammer", "band"))
    assert {key: [stage.name for stage in stages] for key, stages in records.conditions.items()} == {
        "none, X": ["field", "hwil", "sim"],
        "spot, S": ["field", "sim"],
        "spot, X": ["field", "hwil", "sim"],
    }
    assert [flag.kind for flag in records.flags] == ["every condition"] * 3


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (JAMMERS, {"by": "jamer"}, "by: unknown column 'jamer'; did you mean 'jammer'"),
        (JAMMERS, {"by": "jammer", "ignore": "JAMMER"}, "both --by and --ignore"),
        (JAMMERS.replace("jammer", "power (W)"), {"by": "power", "group": "power (W)"}, "both --by and --group"),
        (JAMMERS, {"group": "sir"}, "holds the stages, levels or outcomes"),
        (JAMMERS.replace("spot,9", ",9"), {"by": "jammer"}, "row 3, column 'jammer': is blank"),
        ("jammer,sir,success\n,1,1\n", {"by": "jammer"}, "no row has a value in 'jammer'"),
        ("id,sir,success\n1,1,1\n2,1,0\n", {"group": "id"}, "different value for every trial"),
    ],
)
def test_choices_that_cannot_be_honoured_are_refused(read, content, options, cause):
    with pytest.raises(InputError, match=cause):
        read(content, **options)


def test_rows_that_add_up_the_days_are_not_another_day(read, rows):
    text = days("day", "abc") + "\nTotal,1,7,24\nTotal,2,17,24\n"
    assert rows(text) == {"field": COUNTS}
    assert "rows 8, 9: left out" in str(*read(text).flags)
