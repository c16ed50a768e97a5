"""A paper's claims, judged against our intervals, and the report that lists them.

A paper's module fills `Findings` with one `Section` for each study. A `Claim` sets our `Estimate` against the range in
which the paper's statement is true, and its verdict follows from those two. `write_report` writes all of it as HTML,
Markdown and JSON.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jamlab.experiments.statistics import interval, iqm
from jamlab.files import slug, write_atomically
from jamlab.pages import Page, Table
from jamlab.pages.figures import png_bytes, restacked
from jamlab.pages.tables import cell_text
from jamlab.tracking.result_runs import log_result, write_json

if TYPE_CHECKING:
    from matplotlib.figure import Figure

REPORT_FORMAT = 1
HOLDS = "holds"
DOES_NOT_HOLD = "does not hold"
CANNOT_TELL = "cannot tell"
VERDICTS = (HOLDS, DOES_NOT_HOLD, CANNOT_TELL)
CLAIM_COLUMNS = ("Claim", "Published", "Ours [interval]", "Holds if", "Verdict")
UNDERPOWERED = "This is the quick form. It is underpowered: run the full form before relying on any verdict."
RULE = (
    "A claim holds when our whole interval meets its condition, and does not hold when none of it does. "
    "Otherwise we cannot tell. Intervals are 95% unless a study says otherwise."
)


class Estimate(NamedTuple):
    """Our figure with its interval."""

    value: float
    low: float
    high: float

    @classmethod
    def exact(cls, value: float) -> Estimate:
        """A figure without sampling error."""
        return cls(value, value, value)

    def __str__(self) -> str:
        value, low, high = (cell_text(float(number)) for number in self)
        return value if self.low == self.high else f"{value} [{low}, {high}]"


def bootstrap(statistic: Callable[..., Any], *samples: ArrayLike, paired: bool = False) -> Estimate:
    """`statistic(*samples)` with a 95% percentile interval (Efron, 1979), resampling along each sample's first axis."""
    arrays = [np.asarray(sample, dtype=float) for sample in samples]
    value = float(statistic(*arrays))
    if min(map(len, arrays)) < 2:
        return Estimate(value, -math.inf, math.inf)  # one run says nothing about the spread

    # Row numbers are resampled in place of the rows, so that a sample may have further axes.
    def statistic_of_rows(*rows: NDArray[np.intp]) -> Any:
        return statistic(*(array[picked] for array, picked in zip(arrays, rows, strict=True)))

    all_rows = [np.arange(len(array)) for array in arrays]
    # A statistic along the last axis takes all resamples in one call. SciPy's trimmed mean is slow to call 2,000 times.
    vectorized = False
    if all(array.ndim == 1 for array in arrays):
        batch_of_one = [rows[None] for rows in all_rows]
        vectorized = np.shape(statistic_of_rows(*batch_of_one)) == (1,)
    low, high = interval(statistic_of_rows, *all_rows, paired=paired, vectorized=vectorized)
    return Estimate(value, float(low), float(high))


def paired_lead(first: ArrayLike, second: ArrayLike) -> Estimate:
    """The difference of two interquartile means over the same seeds.

    Runs with one seed share their first weights and warm-up, so they are resampled in pairs.
    """
    return bootstrap(lambda ours, theirs: iqm(ours) - iqm(theirs), first, second, paired=True)


@dataclass(frozen=True)
class Claim:
    """A statement that is true when the quantity lies between `least` and `most`."""

    statement: str
    published: float | str | None
    ours: Estimate
    least: float
    most: float
    condition: str

    @classmethod
    def near(cls, statement: str, published: float, ours: Estimate, tolerance: float) -> Claim:
        """The paper gives a figure, and ours should be within `tolerance` of it."""
        least = published - tolerance
        most = published + tolerance
        return cls(statement, published, ours, least, most, f"{least:.4g} to {most:.4g}")

    @classmethod
    def above(cls, statement: str, published: float | str | None, ours: Estimate, bound: float = 0.0) -> Claim:
        """Ours, often a difference between two methods, should exceed `bound`. A tie does not."""
        return cls(statement, published, ours, math.nextafter(bound, math.inf), math.inf, f"above {bound:.4g}")

    @classmethod
    def below(cls, statement: str, published: float | str | None, ours: Estimate, bound: float = 0.0) -> Claim:
        """Ours should be less than `bound`. A tie is not."""
        return cls(statement, published, ours, -math.inf, math.nextafter(bound, -math.inf), f"below {bound:.4g}")

    @property
    def verdict(self) -> str:
        """Whether all of our interval meets the condition, none of it, or a part."""
        if self.least <= self.ours.low and self.ours.high <= self.most:
            return HOLDS
        if self.ours.high < self.least or self.ours.low > self.most:
            return DOES_NOT_HOLD
        return CANNOT_TELL

    def to_dict(self) -> dict[str, Any]:
        """The claim as `report.json` holds it."""
        return {
            "statement": self.statement,
            "published": self.published,
            "ours": self.ours.value,
            "low": self.ours.low,
            "high": self.ours.high,
            "condition": self.condition,
            "verdict": self.verdict,
        }


@dataclass
class Section:
    """One study: its budget in words, its claims, and the tables and figures behind them."""

    title: str
    budget: str
    claims: list[Claim] = field(default_factory=list)
    paragraphs: list[str] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    figures: list[tuple[str, Figure, str]] = field(default_factory=list)

    def claim(self, *claims: Claim) -> None:
        """Add claims, which the report shows as the study's first table."""
        self.claims.extend(claims)

    def paragraph(self, text: str) -> None:
        """Add text, which the report shows above the tables."""
        self.paragraphs.append(text)

    def table(self, columns: Sequence[str], rows: Iterable[Sequence[object]], caption: str = "") -> None:
        """Add a table. Cells may be text, numbers or estimates."""
        self.tables.append(Table(list(columns), [list(row) for row in rows], caption))

    def figure(self, name: str, figure: Figure, caption: str) -> None:
        """Shown in the report, and saved beside it as `figures/NAME.png`."""
        self.figures.append((name, figure, caption))

    def tables_with_claims(self) -> list[Table]:
        """The table of the claims, if there are any, and then the others."""
        if not self.claims:
            return self.tables
        rows = [[claim.statement, claim.published, claim.ours, claim.condition, claim.verdict] for claim in self.claims]
        return [Table(CLAIM_COLUMNS, rows), *self.tables]

    def to_dict(self) -> dict[str, Any]:
        """The study as `report.json` holds it. Its claims are listed apart."""
        tables = [{"columns": table.columns, "rows": table.rows, "caption": table.caption} for table in self.tables]
        return {"title": self.title, "budget": self.budget, "tables": tables}


@dataclass
class Findings:
    """Everything that a reproduction found."""

    title: str
    sections: list[Section] = field(default_factory=list)

    def section(self, title: str, budget: str) -> Section:
        """Add a study, and return it to be filled."""
        section = Section(title, budget)
        self.sections.append(section)
        return section


class Reproduction(TypedDict):
    """A paper's `claims`, each with our figure and a verdict, and where the `report` is. A plain dictionary."""

    format: int
    paper: str
    quick: bool
    warnings: list[str]
    verdicts: dict[str, int]
    claims: list[dict[str, Any]]
    studies: list[dict[str, Any]]
    report: str
    markdown: str
    mlflow_run_id: str | None


def write_report(findings: Findings, paper: str, folder: Path, out: Path, quick: bool) -> Reproduction:
    """Write report.html, report.md, report.json and the figures into `folder`, and log them to MLflow."""
    claims = []
    for section in findings.sections:
        claims += [{"study": section.title, **claim.to_dict()} for claim in section.claims]
    verdicts = [claim["verdict"] for claim in claims]
    counts = {verdict: verdicts.count(verdict) for verdict in VERDICTS}
    notes = [UNDERPOWERED] if quick else []
    html = folder / "report.html"
    markdown = folder / "report.md"
    record = folder / "report.json"
    summary = {
        "format": REPORT_FORMAT,
        "paper": paper,
        "quick": quick,
        "warnings": notes,
        "verdicts": counts,
        "claims": claims,
        "studies": [section.to_dict() for section in findings.sections],
        "report": str(html),
        "markdown": str(markdown),
    }
    _page(findings, counts, notes, folder / "figures").write(html)
    write_atomically(markdown, _markdown(findings, notes))
    write_json(record, summary)

    params = {"paper": paper, "quick": quick}
    metrics = {f"claim {number} {claim['statement'][:120]}": claim["ours"] for number, claim in enumerate(claims, 1)}
    run_id = log_result(out, "reproduction", folder.name, params, counts | metrics, [html, markdown, record])
    return cast(Reproduction, summary | {"mlflow_run_id": run_id})


def _page(findings: Findings, counts: dict[str, int], notes: list[str], figure_folder: Path) -> Page:
    """The report as a page. Each figure is also written into `figure_folder`."""
    page = Page(findings.title, "; ".join(f"{verdict}: {count}" for verdict, count in counts.items()))
    for note in notes:
        page.note(note, "warning")
    page.paragraph(RULE)
    for section in findings.sections:
        page.heading(section.title)
        for text in (section.budget, *section.paragraphs):
            page.paragraph(text)
        for table in section.tables_with_claims():
            page.add_table(table)
        for name, figure, caption in section.figures:
            png = png_bytes(figure)
            write_atomically(figure_folder / f"{slug(name)}.png", png)
            page.image(png, caption, narrow=png_bytes(restacked(figure), 150))
    return page


def _markdown(findings: Findings, notes: list[str]) -> str:
    blocks = [f"## {findings.title}", *notes]
    for section in findings.sections:
        blocks += [f"### {section.title}", section.budget, *section.paragraphs]
        blocks += [table.markdown().rstrip() for table in section.tables_with_claims()]
    return "\n\n".join(block for block in blocks if block) + "\n"
