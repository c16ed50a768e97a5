import base64
import csv
import io
import re

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from jamlab.pages import Page, csv_text, new_figure, plain_label, write_csv

MARKUP = '"><script>alert(1)</script>'


def parse(text):
    return list(csv.reader(io.StringIO(text, newline="")))


def test_markup_stays_text_in_every_block_and_nothing_is_fetched(tmp_path):
    figure, (axes,) = new_figure()
    axes.plot([0, 1], label=plain_label(r"_$\broken{$"))
    assert len(axes.legend().get_texts()) == 1
    page = Page(MARKUP, MARKUP)
    for add in (page.heading, page.paragraph, page.code):
        add(MARKUP)
    page.note(MARKUP, "bad", MARKUP)
    page.table([MARKUP], [[MARKUP]], MARKUP)
    page.figure(figure, MARKUP)
    page.download(MARKUP, csv_text(["stage"], [["=1+1"]]))

    html = page.write(tmp_path / "page.html").read_text("utf-8")

    assert "<script" not in html
    assert html.count("&lt;script&gt;") == 16
    links = re.findall(r'(?:src|href)="([^"]*)"', html)
    assert [link.split(";")[0] for link in links] == ["data:image/svg+xml", "data:text/csv"]
    assert parse(base64.b64decode(links[1].split(",")[1]).decode()) == [["stage"], ["'=1+1"]]


def test_cells_are_formatted_for_reading():
    page = Page("numbers")
    page.table(list("abcde"), [[np.float32(1 / 3), 123456.7, np.int64(1234567), None, np.nan]])
    cells = re.findall(r"<td[^>]*>([^<]*)", page.html())
    assert cells == ["0.3333", "123457", "1234567", "\N{EN DASH}", "\N{EN DASH}"]


def test_csv_guards_formulas_but_not_negative_numbers(tmp_path):
    path = write_csv(tmp_path / "t.csv", ["@a", "b", "c"], [[" =1+1", -1.5, np.float64(2.5)]])
    assert parse(path.read_text("utf-8")) == [["'@a", "b", "c"], ["' =1+1", "-1.5", "2.5"]]


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.text("=+-@\t\r\n,\"' a1", max_size=6))
def test_no_text_cell_reads_as_a_formula(text):
    _, (cell, _) = parse(csv_text(["a", "b"], [[text, 0]]))
    assert cell in (text, f"'{text}")
    assert not cell.lstrip().startswith(tuple("=+-@"))
