"""The same counts, however a table gives them."""

import datetime

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jamlab.errors import InputError
from jamlab.fusion.input import read_records
from jamlab.fusion.input.settings import ReadSettings

FIELD = [(3, 2, 12), (5, 7, 14), (7, 17, 20)]
SIMULATION = [(3, 30, 200), (5, 110, 200), (7, 180, 200), (9, 199, 200)]


def table(header, row, counts=FIELD):
    return "\n".join([header, *(row(*each) for each in counts)])


FORMS = {
    "with failures": table("sir,successes,failures", lambda x, won, n: f"{x},{won},{n - won}"),
    "failures and trials": table("Level,Failures,Trials", lambda x, won, n: f"{x},{n - won},{n}"),
    "all three": table("sir,successes,failures,n", lambda x, won, n: f"{x},{won},{n - won},{n}"),
    "singular names": table("sir,success,failure", lambda x, won, n: f"{x},{won},{n - won}"),
    "outcome and count": table("sir,success,count", lambda x, won, n: f"{x},no,{n - won}\n{x},yes,{won}"),
    "single trials": table("sir,outcome", lambda x, won, n: f"{x},1\n" * won + f"{x},0\n" * (n - won)),
    "counts of one": table("sir,successes,trials", lambda x, won, n: f"{x},1,1\n" * won + f"{x},0,1\n" * (n - won)),
    "percent signs": table("sir,successes,trials", lambda x, won, n: f"{x},{won / n:.0%},{n}"),
    "percent header": table("sir,successes (%),trials", lambda x, won, n: f"{x},{100 * won / n:.1f},{n}"),
    "percent in front": table("sir,% success,count", lambda x, won, n: f"{x},{100 * won / n},{n}"),
    "percent failures": table("sir,failures %,trials", lambda x, won, n: f"{x},{100 - 100 * won / n:.0f},{n}"),
    "decimal commas": table("sir;success;trials", lambda x, won, n: f"{x};{100 * won / n:.1f} %;{n}").replace(".", ","),
    "a row of units": table("sir,successes,trials\n[dB],[%],-", lambda x, won, n: f"{x},{100 * won / n:.1f},{n}"),
    "wide letters": table("sir,successes （％）,trials", lambda x, won, n: f"{x}．０,{100 * won / n:.1f},{n}"),
    "rates": table("sir,success_rate,trials", lambda x, won, n: f"{x},{won / n:.2f},{n}"),
    "fractions": table("sir,successes", lambda x, won, n: f"{x},{won}/{n}"),
    "fractions as success": table("sir,success", lambda x, won, n: f"{x},{won} of {n}"),
    "fractions by any name": table("sir,detections", lambda x, won, n: f"{x},{won} / {n}"),
    "fractions and trials": table("sir,successes,trials", lambda x, won, n: f"{x},{won}/{n},{n}"),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_rows(read, rows, form):
    assert rows(FORMS[form]) == {"field": FIELD}
    assert not read(FORMS[form]).flags


WIDE = {
    "fractions": "sir,Simulation,Field\n3,30/200,2/12\n5,110/200,7/14\n7,180/200,17/20\n9,199/200,-\n",
    "pairs": "sir,simulation_successes,simulation_trials,Successes (field),Failures (field)\n"
    "3,30,200,2,10\n5,110,200,7,7\n7,180,200,17,3\n9,199,200,,\n",
    "two header rows": "Range test\n,simulation,,field,\nsir,successes,trials,successes,trials\n"
    "3,30,200,2,12\n5,110,200,7,14\n7,180,200,17,20\n9,199,200,,\n",
}


@pytest.mark.parametrize("form", WIDE)
def test_a_column_per_stage(read, rows, form):
    assert rows(WIDE[form]) == {"field": FIELD, "simulation": SIMULATION}
    assert not read(WIDE[form]).flags


def test_stage_columns_may_share_their_trials_or_hold_single_outcomes(rows):
    expected = {"lab": [(1, 4, 20), (2, 15, 20)], "range": [(1, 2, 20), (2, 10, 20)]}
    assert rows("sir,trials,lab (%),range\n1,20,20,10%\n2,20,75,50%\n") == expected
    assert rows("sir,HWIL,FT\n1,1,0\n1,0,\n2,1,1\n") == {"ft": [(1, 0, 1), (2, 1, 1)], "hwil": [(1, 1, 2), (2, 1, 1)]}


def test_a_stage_that_starts_far_down_its_column_is_found(rows):
    lines = "".join(f"{level},1/2,\n" for level in range(300))
    assert rows(f"sir,model,range\n{lines}300,1/2,3/4\n")["range"] == [(300, 3, 4)]


def test_a_sheet_per_stage(read, rows, workbook):
    header = ["sir", "successes", "trials"]
    book = workbook(Notes=[["Read me"]], Simulation=[header, *SIMULATION], Field=[["Range"], header, *FIELD])
    assert rows(book) == {"field": FIELD, "simulation": SIMULATION}
    assert "sheet 'Notes'" in str(*read(book).flags)
    assert rows(book, sheet="field") == {"results": FIELD}
    with pytest.raises(InputError, match="sheet 'Field', row 1: no column 'sir'"):
        read(workbook(Simulation=[header, *SIMULATION], Field=[["power", "hits", "shots"], *FIELD]))
    with pytest.raises(InputError, match="some sheets name their stages"):
        read(workbook(log=[["stage", *header], ["field", *FIELD[0]]], summary=[header, FIELD[0]]))


@pytest.mark.parametrize("name", ["successes", "successes (%)"])
@pytest.mark.parametrize(("whole", "shown"), [(1, "0%"), (1, "0.0 %"), (100, '0"%"')])
def test_cells_formatted_as_percent(rows, workbook, name, whole, shown):
    cells = [[level, (whole * round(won / tried, 2), shown), tried] for level, won, tried in FIELD]
    assert rows(workbook(data=[["sir", name, "trials"], *cells])) == {"results": FIELD}


def test_a_fraction_that_became_a_date_is_refused(read, workbook):
    with pytest.raises(InputError, match=r"row 3, column 'field'.*into a date"):
        read(workbook(data=[["sir", "field"], [1, "0/10"], [2, datetime.datetime(2025, 5, 10)]]))


def test_a_percentage_that_fits_several_counts_takes_the_nearest_and_says_so(read, rows):
    text = "sir,successes (%),trials\n1,40,300\n2,83,260\n3,85,110\n"
    assert rows(text)["field"] == [(1, 120, 300), (2, 216, 260), (3, 93, 110)]
    assert "rows 3, 4: the percentage fits several counts" in str(*read(text).flags)


@given(st.lists(st.tuples(st.integers(0, 99), st.integers(0, 99)).filter(any), min_size=1), st.integers(0, 2))
def test_a_rounded_percentage_gives_back_its_count(counts, digits):
    counts = [(won, won + lost) for won, lost in counts if won + lost < 100 * 10**digits] or [(1, 3)]
    cells = [(level, f"{won / tried:.{digits}%}", tried) for level, (won, tried) in enumerate(counts)]
    (stage,) = read_records(pd.DataFrame(cells, columns=["sir", "successes", "trials"]), ReadSettings()).conditions[""]
    assert list(zip(stage.successes, stage.trials, strict=True)) == counts


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("sir,successes,trials\n1,50%,10\n2,85%,10\n", "row 3, column 'successes': '85%' fits no count among 10"),
        ("sir,successes (%),trials\n1,0.85,20\n", "fits no count among 20 trials, as a percentage"),
        ("sir,successes (%),trials\n1,120,10\n", "fits no count"),
        ("sir,successes,trials\n1,50%,100\n2,17,100\n", "row 3.*no percent sign"),
        ("sir,success (%)\n1,50\n", "no column 'trials'"),
        ("sir,successes,failures,trials\n1,5,5,10\n2,6,3,10\n", "row 3: 6 successes and 3 failures are not 10 trials"),
        ("sir,failures,trials\n1,11,10\n", "row 2: 11 failures in 10"),
        ("sir,successes,failures\n1,5,5\n2,9,\n", "row 3, column 'failures': is blank"),
        ("sir,successes\n1,21/20\n", "row 2: 21 successes in 20"),
        ("sir,successes,trials\n1,3/20,25\n", "row 2.*disagrees with 'trials'"),
        ("sir,simulation,field\n1,3/20,\n", "stage 'field' has no trials"),
        ("stage,sir,spot,barrage\nfield,1,3/20,4/20\n", "has a stage column"),
        ("sir,success,count\n1,1,2.5\n", "row 2, column 'count'.*not a whole number"),
        ("sir,success,n\n1,1,20\n", "has both.*--count-column"),
        ("count,sir,success\n" + "".join(f"{n},1,1\n" for n in range(1, 7)), "may number the trials or count them"),
        ("sir,success,qty\n1,0,9\n1,1,2\n2,0,4\n2,1,8\n", "'qty' seems to count.*--count-column"),
    ],
)
def test_counts_that_cannot_be_right_are_refused(read, content, cause):
    with pytest.raises(InputError, match=cause):
        read(content)


def test_options_name_the_count_and_the_failures(rows):
    assert rows(FORMS["outcome and count"].replace("count", "n"), count_column="N") == {"field": FIELD}
    assert rows(FORMS["with failures"].replace("failures", "lost"), failures_column="lost") == {"field": FIELD}


def test_rows_of_counts_stay_apart_and_sorted(rows):
    text = "sir,successes,trials\n2,9,10\n1,4,10\n2,1,10\n1,4,10\n"
    assert rows(text)["field"] == [(1, 4, 10), (1, 4, 10), (2, 1, 10), (2, 9, 10)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1250", "cp1251", "cp1252"])
def test_short_files_keep_their_numbers_in_any_encoding(read, rows, encoding):
    content = "sir\tsuccesses\ttrials\r\n–1,5 µs\t5\t1\u00a0000\r\n2 µs\t7\t10\r\n".encode(encoding)
    assert rows(content) == {"field": [(-1.5, 5, 1000), (2, 7, 10)]}
    assert read(content).unit == "µs"


@pytest.mark.parametrize(
    ("name", "encoding"), [("prüffeld", "cp1252"), ("полигон", "cp1251"), ("外场", "utf-8"), ("外场", "utf-16")]
)
def test_names_survive_decoding(rows, name, encoding):
    assert list(rows(f"stage,sir,success\n{name},1,1\n".encode(encoding))) == [name]


def test_a_stated_encoding_is_used_or_refused(rows):
    content = "stage,sir,success\n外场,1,1\n".encode("gbk")
    assert list(rows(content, encoding="gbk")) == ["外场"]
    with pytest.raises(InputError, match="is not utf-8 text"):
        rows(content, encoding="utf-8")
    with pytest.raises(InputError, match="not a known text encoding"):
        rows(content, encoding="base64")


def test_a_simulations_file_stays_itself(read, rows, saved):
    origin = "simulated by jamlab: sac training_run=ab12"
    moved = f"format,who,origin,trials,sir,successes,stage\n1,me,{origin},50,-3,9,sim\n1,me,{origin}b,50,3,45,sim\n"
    files = [saved(moved, "policy.csv"), saved("ratio,hits,shots\n0.1,1,9\n10,8,9\n", "field.csv")]
    options = {"sir_column": "ratio", "successes_column": "hits", "trials_column": "shots", "linear": True}
    assert rows(files, **options) == {"field": [(-10, 1, 9), (10, 8, 9)], "sim": [(-3, 9, 50), (3, 45, 50)]}
    records = read(files, **options)
    assert list(records.left_out) == ["who"]
    assert ("training_run", "ab12") in records.links
    with pytest.raises(InputError, match=r"'dB' in .*policy.csv.*'km'"):
        read([files[0], saved("level (km),success\n1,1\n")])
