"""A paper's claims, judged against our intervals, and the report that lists them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict, cast

import numpy as np
from numpy.typing import ArrayLike

from jamlab.experiments.statistics import interval
from jamlab.files import slug, to_json, write_atomically
from jamlab.pages import Page, Table
from jamlab.pages.figures import png_bytes, restacked
from jamlab.pages.tables import cell_text
from jamlab.tracking.result_runs import log_result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

REPORT_FORMAT = 1
HOLDS, DOES_NOT_HOLD, CANNOT_TELL = VERDICTS = ("holds", "does not hold", "cannot tell")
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
    """`statistic(*samples)` with a 95% percentile interval, resampling along each sample's first axis."""
    arrays = [np.asarray(sample, dtype=float) for sample in samples]
    value = float(statistic(*arrays))
    if min(map(len, arrays)) < 2:
        return Estimate(value, -math.inf, math.inf)  # one run says nothing about the spread

    def of_rows(*rows: Any) -> Any:
        return statistic(*(array[picked] for array, picked in zip(arrays, rows, strict=True)))

    rows = [np.arange(len(array)) for array in arrays]
    # A statistic along the last axis takes all resamples in one call. SciPy's trimmed mean is slow to call 2,000 times.
    vectorized = all(array.ndim == 1 for array in arrays) and np.shape(of_rows(*(row[None] for row in rows))) == (1,)
    low, high = interval(of_rows, *rows, paired=paired, vectorized=vectorized)
    return Estimate(value, float(low), float(high))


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
        least, most = published - tolerance, published + tolerance
        return cls(statement, published, ours, least, most, f"{least:.4g} to {most:.4g}")

    @classmethod
    def above(cls, statement: str, published: float | str | None, ours: Estimate, bound: float = 0.0) -> Claim:
        """Ours, often a difference between two methods, should exceed `bound`. A tie does not."""
        return cls(statement, published, ours, math.nextafter(bound, math.inf), math.inf, f"above {bound:.4g}")

    @classmethod
    def below(cls, statement: str, published: float | str | None, ours: Estimate, bound: float = 0.0) -> Claim:
        return cls(statement, published, ours, -math.inf, math.nextafter(bound, -math.inf), f"below {bound:.4g}")

    @property
    def verdict(self) -> str:
        if self.least <= self.ours.low and self.ours.high <= self.most:
            return HOLDS
        return DOES_NOT_HOLD if self.ours.high < self.least or self.ours.low > self.most else CANNOT_TELL

    def to_dict(self) -> dict[str, Any]:
        return {
            "statement": self.statement,
            "published": self.published,
            **dict(zip(("ours", "low", "high"), self.ours, strict=True)),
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
    tables: list[dict[str, Any]] = field(default_factory=list)
    figures: list[tuple[str, Figure, str]] = field(default_factory=list)

    def claim(self, *claims: Claim) -> None:
        self.claims.extend(claims)

    def paragraph(self, text: str) -> None:
        self.paragraphs.append(text)

    def table(self, columns: Sequence[str], rows: Iterable[Sequence[object]], caption: str = "") -> None:
        """Cells may be text, numbers or estimates."""
        self.tables.append({"columns": list(columns), "rows": [list(row) for row in rows], "caption": caption})

    def figure(self, name: str, figure: Figure, caption: str) -> None:
        """Shown in the report, and saved beside it as `figures/NAME.png`."""
        self.figures.append((name, figure, caption))

    def tables_with_claims(self) -> list[dict[str, Any]]:
        rows = [[each.statement, each.published, each.ours, each.condition, each.verdict] for each in self.claims]
        return ([{"columns": CLAIM_COLUMNS, "rows": rows, "caption": ""}] if rows else []) + self.tables


@dataclass
class Findings:
    """Everything that a reproduction found."""

    title: str
    sections: list[Section] = field(default_factory=list)

    def section(self, title: str, budget: str) -> Section:
        self.sections.append(Section(title, budget))
        return self.sections[-1]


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
    claims = [{"study": study.title, **claim.to_dict()} for study in findings.sections for claim in study.claims]
    counts = {verdict: sum(claim["verdict"] == verdict for claim in claims) for verdict in VERDICTS}
    notes = [UNDERPOWERED] if quick else []
    html, markdown, record = (folder / f"report.{suffix}" for suffix in ("html", "md", "json"))
    summary = {
        "format": REPORT_FORMAT,
        "paper": paper,
        "quick": quick,
        "warnings": notes,
        "verdicts": counts,
        "claims": claims,
        "studies": [{"title": s.title, "budget": s.budget, "tables": s.tables} for s in findings.sections],
        "report": str(html),
        "markdown": str(markdown),
    }
    _page(findings, counts, notes, folder / "figures").write(html)
    write_atomically(markdown, _markdown(findings, notes))
    write_atomically(record, to_json(summary, indent=2))
    metrics = {f"claim {number} {claim['statement'][:120]}": claim["ours"] for number, claim in enumerate(claims, 1)}
    run_id = log_result(
        out, "reproduction", folder.name, {"paper": paper, "quick": quick}, counts | metrics, [html, markdown, record]
    )
    return cast(Reproduction, summary | {"mlflow_run_id": run_id})


def _page(findings: Findings, counts: dict[str, int], notes: list[str], figure_folder: Path) -> Page:
    page = Page(findings.title, "; ".join(f"{verdict}: {count}" for verdict, count in counts.items()))
    for note in notes:
        page.note(note, "warning")
    page.paragraph(RULE)
    for section in findings.sections:
        page.heading(section.title)
        for text in (section.budget, *section.paragraphs):
            page.paragraph(text)
        for table in section.tables_with_claims():
            page.table(**table)
        for name, figure, caption in section.figures:
            png = png_bytes(figure)
            write_atomically(figure_folder / f"{slug(name)}.png", png)
            page.image(png, caption, narrow=png_bytes(restacked(figure), 150))
    return page


def _markdown(findings: Findings, notes: list[str]) -> str:
    blocks = [f"## {findings.title}", *notes]
    for section in findings.sections:
        blocks += [f"### {section.title}", section.budget, *section.paragraphs]
        blocks += [Table(**table).markdown().rstrip() for table in section.tables_with_claims()]
    return "\n\n".join(filter(None, blocks)) + "\n"
