import openpyxl
import pytest

from jamlab.fusion.input import read_records
from jamlab.fusion.input.settings import ReadSettings


@pytest.fixture
def saved(tmp_path):
    def save(content, name="results.csv"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


@pytest.fixture
def workbook(tmp_path):
    """A cell given as a pair is a value and its number format."""

    def save(**sheets):
        book = openpyxl.Workbook()
        for title, rows in sheets.items():
            sheet = book.create_sheet(title)
            for row_number, row in enumerate(rows, 1):
                for column, cell in enumerate(row, 1):
                    value, shown = cell if isinstance(cell, tuple) else (cell, "General")
                    sheet.cell(row_number, column, value).number_format = shown
        book.save(tmp_path / "results.xlsx")
        return tmp_path / "results.xlsx"

    return save


@pytest.fixture
def read(saved):
    """Text and bytes are saved as `field.csv` first."""

    def read(source, for_verdict=False, **options):
        source = saved(source, "field.csv") if isinstance(source, str | bytes) else source
        return read_records(source, ReadSettings.parse(options), for_verdict)

    return read


@pytest.fixture
def rows(read):
    """Each stage's rows, as (level, successes, trials) with the group in front if there is one."""

    def rows(source, condition="", **options):
        found = {}
        for stage in read(source, **options).conditions[condition]:
            own = stage.rows
            columns = [own.levels, own.successes, own.trials]
            columns = columns if own.groups is None else [own.groups, *columns]
            found[stage.name.lower()] = list(zip(*(column.tolist() for column in columns), strict=True))
        return found

    return rows
