"""Self-contained HTML pages and spreadsheet-safe CSV, shared by every report."""

from jamlab.pages.figures import COLOURS, new_figure, plain_label
from jamlab.pages.page import Page
from jamlab.pages.spreadsheet import csv_text, write_csv

__all__ = ["COLOURS", "Page", "csv_text", "new_figure", "plain_label", "write_csv"]
