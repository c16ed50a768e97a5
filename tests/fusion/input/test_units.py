"""The levels' unit is named once, and never two ways."""

import pytest

from jamlab.errors import InputError


@pytest.mark.parametrize(
    ("header", "cell", "options", "unit"),
    [
        ("sir", "5", {}, None),
        ("level", "5", {"unit": "DBM"}, "dBm"),
        ("sir_db", "5", {}, "dB"),
        ("SIR in dB", "5 db", {"unit": "dB"}, "dB"),
        ("Level [mW]", "5", {}, "mW"),
        ("level (measured dBm)", "5", {}, "dBm"),
        ("sir (measured)", "5", {}, None),
        ("range (km)", "5", {"sir_column": "range"}, "km"),
        ("range_km", "5KM", {"sir_column": "range_km"}, "km"),
        ("level (deg)", "5°", {}, "°"),
        ("level", "5e0 m/s", {}, "m/s"),
        ("level", "5%", {}, "%"),
        ("level (furlongs)", "5", {"log": True}, "furlongs"),
    ],
)
def test_the_unit_comes_from_the_option_the_header_or_the_cells(read, header, cell, options, unit):
    records = read(f"{header},success\n{cell},1\n", **options)
    assert (records.unit, records.conditions[""][0].levels.tolist()) == (unit, [5])


def test_power_ratios_become_decibels(read):
    assert read("sir (linear),success\n100,1\n", linear=True).unit == "dB"


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ("level,success\n500 m,1\n2 km,0\n", {}, r"'km' in .*row 3, but 'm' in .*row 2"),
        ("level,success\n5 mW,1\n2 MW,0\n", {}, "units disagree"),
        ("level (m),success\n5 M,1\n", {}, "units disagree"),
        ("sir (dB),success\n5 dBm,1\n", {}, "units disagree"),
        ("sir_dbm,success\n5,1\n", {"unit": "dB"}, "'dB' in --unit"),
        ("level,success\n500,1\n1k,0\n", {}, "row 2, column 'level': has no unit"),
        ("level,success\n5 to 6,1\n", {}, "is not a number"),
        ("level,success\n5,1\n0,0\n", {"log": True}, "row 3.*not positive"),
        ("sir (dBm),success\n-5,1\n", {"log": True}, "logarithmic already"),
        ("sir,success\n5,1\n", {"log": True, "linear": True}, "logarithmic already"),
        ("sir,success\n5,1\n", {"log": True, "unit": "db"}, "logarithmic already"),
        ("sir,success\n5,1\n", {"linear": True, "unit": "km"}, "cannot be 'km'"),
        ("level,success\n5 km,1\n", {"linear": True}, "not power ratios"),
    ],
)
def test_disagreements_are_refused(read, content, options, cause):
    with pytest.raises(InputError, match=cause):
        read(content, **options)


def test_files_must_agree_and_one_without_a_unit_follows_the_others(read, saved):
    near, plain = saved("level (m),success\n5,1\n", "ms.csv"), saved("level,success\n5,1\n", "hwil.csv")
    assert read([near, plain]).unit == "m"
    with pytest.raises(InputError, match=r"'km' in .*ft.csv.*'m' in .*ms.csv"):
        read([near, plain, saved("level,success\n5 km,1\n", "ft.csv")])
