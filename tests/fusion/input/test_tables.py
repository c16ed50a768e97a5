"""One table, as people and spreadsheets save it."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jamlab.errors import InputError
from jamlab.fusion import EXAMPLE, fuse, generate
from jamlab.fusion.input import read_records, tables
from jamlab.fusion.input.settings import ReadSettings

CLEAN = "stage,sir,successes,trials\nfield,-1.5,2,10\nfield,0,5,10\nfield,1.5,800,1000\n"
EXPECTED = {"field": ([-1.5, 0, 1.5], [2, 5, 800], [10, 10, 1000])}
ROWS = [line.split(",") for line in CLEAN.split()]
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


def counts(source, **options):
    stages = read_records(source, ReadSettings(**options)).conditions[""]
    return {s.name.lower(): (s.levels.tolist(), s.successes.tolist(), s.trials.tolist()) for s in stages}


SAME_TABLE = {
    "semicolons and decimal commas": SEMICOLONS,
    "thousands point": SEMICOLONS.replace("1000", "1.000"),
    "thousands comma": CLEAN.replace("1000", '"1,000"'),
    "thousands space": SEMICOLONS.replace("1000", "1\u202f000"),
    "quoted decimal commas": CLEAN.replace("-1.5", '"-1,5"').replace("1.5", '"1,5"'),
    "tabs": CLEAN.replace(",", "\t"),
    "aligned": CLEAN.replace(",", "   "),
    "padded": CLEAN.replace(",", " , "),
    "quoted and padded": "\n".join(" , ".join(f'"{cell}"' for cell in row) for row in ROWS),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "title": 'Range "B, 12 March; stage 3\n,,,\n\n' + CLEAN,
    "separator hint": "sep=;\n" + SEMICOLONS,
    "capitals": CLEAN.upper(),
    "mixed capitals": CLEAN.replace("field", "Field ", 1),
    "full stop and wide letters": CLEAN.replace("field", "ｆｉｅｌｄ", 1).replace("field", "field.", 1),
    "units": CLEAN.replace("sir", "SIR (dB)").replace("1.5", "1.5 dB").replace("-", "−"),
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n"),
    "blank notes column": CLEAN.replace("\n", ",\n").replace("trials,", "trials,notes"),
    "comma after every row": CLEAN.replace("0\n", "0,\n"),
    "leading empty column": "".join(f",{line}\n" for line in CLEAN.split()),
    "columns reversed": "\n".join(",".join(reversed(row)) for row in ROWS),
    "counts with decimals": CLEAN.replace(",10\n", ",10.0\n").replace("1000", "1.00E+03"),
    "level listed twice under a second header": CLEAN.replace("5,10", "1,4\nstage,sir,successes,trials\nfield,-0,4,6"),
    "level without trials": CLEAN + "field,7,0,0\n",
}


@pytest.mark.parametrize("form", SAME_TABLE)
def test_same_table_in_another_form(saved, form):
    path = saved(SAME_TABLE[form])
    assert counts(path) == EXPECTED
    assert not read_records(path, ReadSettings()).flags


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.replace("5,10", "11,10"), "row 3: 11 successes in 10 trials"),
        ("sir,success\n1,1\n2,2\n", "row 3, column 'success': '2' is not 1/0"),
        ("sir,success\n1,1\n2,lost lock\n", "row 3.*--missing"),
        ("sir,success\n1,1\n,0\n", "row 3, column 'sir': is blank"),
        ("sir,success\n1,1\n1e999,0\n", "row 3.*not a usable number"),
        ("sir,success,trials\n1,1,1\n", "has both"),
        ("sir,SIR,success\n1,1,1\n", "2 columns could be 'sir'"),
        ("A title in words\npower,success\n1,1\n", "row 2: no column 'sir' among 'power', 'success'.*--sir-column"),
        ("sir,successes\n1,1\n", "no column 'trials'"),
        (CLEAN.replace("5,10", "0.5,10"), "row 3.*not a whole number"),
        (CLEAN.replace("5,10", "-5,10"), "row 3.*not a whole number"),
        (CLEAN.replace("5,10", "5"), "row 3, column 'trials': is blank"),
        (CLEAN.replace("-1.5", "-1,5"), "row 2: has 5 cells"),
        ("sir,successes,trials,notes\n1,5,8,10,\n2,9,10,\n", "row 2: has 5 cells"),
        (CLEAN.replace("field,0", ",0"), "row 3, column 'stage': is blank"),
        (CLEAN.replace("field,0", '"field,0'), "row 3: a quotation mark"),
        (CLEAN + "field,,807,1020\n", "row 5, column 'sir'"),
        (CLEAN + "MS,1,NA,10\n", "stage 'MS' has no trials"),
        ("sir;success\n1,234;1\n2,500;0\n", "row 2.*--decimal"),
        ("sir;successes;trials\n1;5;1.000\n2;9;1.000\n", "row 2.*--decimal"),
        ("sir;success\n1,5;1\n2.5;0\n", "row 3.*decimal mark ','"),
        ("sir,success\n", "no row below the header"),
        ("", "no table"),
        (bytes(range(256)), "--encoding"),
    ],
)
def test_refusals_name_the_place_and_the_cause(saved, content, cause):
    with pytest.raises(InputError, match=cause):
        fuse(saved(content))


def test_options_settle_what_a_file_leaves_open(saved):
    assert counts(saved(CLEAN.encode("utf-16")), encoding="utf-16") == EXPECTED
    doubtful = saved("sir;success\n1,234;1\n")
    assert counts(doubtful, decimal=",")["results"][0] == [1.234]
    assert counts(doubtful, decimal=".")["results"][0] == [1234]
    renamed = saved(CLEAN.replace("stage,sir,successes,trials", "Phase,J/S,success,n"))
    assert (
        counts(renamed, stage_column="phase", sir_column="j/s", successes_column="success", trials_column="N")
        == EXPECTED
    )
    assert counts(saved("sir,success\n0.1,0\n100,1\n"), linear=True)["results"][0] == [-10, 20]
    for content in ("sir,success\n-3,0\n", "SIR (dB),success\n3,0\n"):
        with pytest.raises(InputError, match="--linear"):
            counts(saved(content), linear=True)


@pytest.mark.parametrize(
    ("yes", "no"), [("yes", "No"), ("TRUE", "false"), ("Pass", "FAIL"), ("hit", "Miss"), ("1.0", "0.0")]
)
def test_outcome_words(saved, yes, no):
    assert counts(saved(f"sir,success\n1,{no}\n1,{yes}\n2,{yes}\n")) == {"results": ([1, 2], [1, 1], [2, 1])}


def test_rows_without_an_outcome_are_named_and_not_counted(saved):
    records = read_records(saved("Title\nsir,success\n1,1\n\n1,\n2,NA\n2,Void\n2,0\n"), ReadSettings(missing=["void"]))
    assert records.conditions[""][0].trials.tolist() == [1, 1]
    assert "rows 5, 6, 7: left out" in records.flags[0].message


@pytest.mark.parametrize("row", ["Total,0,807,1020", "field Total,,807,1020", ",Sum:,807,1020"])
def test_a_row_of_totals_is_named_and_not_counted(saved, row):
    assert counts(saved(CLEAN + row)) == EXPECTED
    assert "row 5: left out" in read_records(saved(CLEAN + row), ReadSettings()).flags[0].message


def test_an_unread_stage_column_is_pointed_out(saved):
    assert "'phase'" in read_records(saved(CLEAN.replace("stage", "phase")), ReadSettings()).flags[0].message


def test_data_frames():
    frame = pd.DataFrame({"Stage": "field", "SIR": [-1.5, 0, 1.5], "successes": [2, 5, 800], "trials": [10, 10, 1000]})
    assert counts(frame) == counts(frame.groupby(["Stage", "SIR"]).sum()) == counts(frame.convert_dtypes()) == EXPECTED
    for blank in (None, np.nan, pd.NA):
        outcomes = pd.DataFrame({"sir": [1, 1, 2], "success": [True, blank, False]})
        assert counts(outcomes) == {"data": ([1, 2], [1, 0], [1, 1])}


def test_workbooks(workbook, saved):
    rows = [
        ["Range trial"],
        [],
        ROWS[0],
        ["field", -1.5, 2, 10],
        [],
        ["field", "0", 5.0, 10],
        ["Field", 1.5, 800, 1000],
    ]
    assert counts(workbook(notes=[["See the next sheet"]], data=rows)) == EXPECTED
    with pytest.raises(InputError, match=r"'march' and sheet 'april'.*--sheet"):
        counts(workbook(march=rows[:4], april=rows))
    assert counts(workbook(march=rows[:4], april=rows), sheet="April") == EXPECTED
    with pytest.raises(InputError, match="sheet 'data', row 8: 3 successes in 2"):
        counts(workbook(data=[*rows, ["field", 2, 3, 2]]))
    with pytest.raises(InputError, match=r"not a readable \.xlsx"):
        counts(saved(CLEAN, "renamed.xlsx"))


def test_each_file_is_a_stage_and_none_counts_twice(saved):
    plain = CLEAN.replace("stage,", "").replace("field,", "")
    assert [s.name for s in fuse([saved(plain, "field.csv"), saved(plain, "Sim.tsv")]).stages] == ["Sim", "field"]
    with pytest.raises(InputError, match="count twice"):
        fuse([saved(CLEAN, "a.csv"), saved(CLEAN, "copy.csv")])
    with pytest.raises(InputError, match="a second file"):
        fuse([saved(plain, "ms/results.csv"), saved(plain, "ft/results.csv")])


def test_missing_and_oversized_files_are_refused(saved, tmp_path):
    with pytest.raises(InputError, match="No such file"):
        fuse(tmp_path / "absent.csv")
    with saved(CLEAN).open("ab") as stream:
        stream.truncate(tables.MAX_BYTES + 1)
    with pytest.raises(InputError, match="more than 500 MB"):
        fuse(tmp_path / "results.csv")


def test_the_shipped_example_is_what_the_generator_makes():
    assert counts(EXAMPLE) == counts(generate("example-2", seed=0))


@given(
    st.lists(st.tuples(st.integers(-99_999, 99_999), st.booleans()), min_size=1, max_size=20),
    st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", ","), ("|", ".")]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.integers(0, 4),
)
def test_a_saved_table_is_read_exactly_or_called_ambiguous(tmp_path_factory, trials, marks, line_end, digits):
    frame = pd.DataFrame([(level / 10**digits, int(won)) for level, won in trials], columns=["sir", "success"])
    path = tmp_path_factory.mktemp("table") / "data.csv"
    frame.to_csv(path, sep=marks[0], decimal=marks[1], lineterminator=line_end, float_format=f"%.{digits}f")
    try:
        found = counts(path)
    except InputError as error:
        assert digits == 3 and "--decimal" in str(error)
        found = counts(path, decimal=marks[1])
    assert found == counts(frame)


@given(st.text('sir,ucse;"\n\t\0 10.-', max_size=40))
def test_any_text_is_read_or_refused_with_a_message(tmp_path_factory, text):
    path = tmp_path_factory.mktemp("table") / "data.csv"
    path.write_text(f"sir,success\n1,1\n{text}")
    try:
        assert 1 in counts(path)["data"][0]
    except InputError as error:
        assert str(path) in str(error)
