"""Self-contained HTML pages, their figures and tables, and spreadsheet-safe CSV, shared by every report."""

from jamlab.pages.figures import COLOURS, FORMATS, checked_formats, line_style, new_figure, plain_label
from jamlab.pages.page import Page
from jamlab.pages.spreadsheet import csv_text, write_csv
from jamlab.pages.tables import Table

__all__ = [
    "COLOURS",
    "FORMATS",
    "Page",
    "Table",
    "checked_formats",
    "csv_text",
    "line_style",
    "new_figure",
    "plain_label",
    "write_csv",
]
