"""Beyond the fusion paper: how often the verdict is "demonstrated", where that is wrong and where it is right."""

from typing import Any, Literal, NamedTuple

from jamlab.fusion import study
from jamlab.reproduction import Job
from jamlab.reproduction.claims import Findings

# The least and the most that the share of demonstrated campaigns should be.
WANTED = {"rare": (0.0, 0.1), "common": (0.5, 1.0), "usual": (0.85, 1.0)}
_BASE = {"name": "field", "inflection": 6, "steepness": 1, "levels": [2, 4, 6, 8, 10, 12], "trials": 30}


class Case(NamedTuple):
    """One stage that differs from the base by `changes`, with a requirement at a level or where the true rate is so."""

    name: str
    wanted: Literal["rare", "common", "usual"]
    changes: dict[str, Any]
    level: float | None = None
    where: float | None = None
    link: str = "logit"
    rate: float = 0.9

    def judged(self, repetitions: int) -> dict[str, Any]:
        design = {"link": self.link, "stages": [_BASE | self.changes]}
        found = study(
            design, (), repetitions, require=self.level, require_where=self.where or (), rate=self.rate, ray=False
        )
        return found.to_dict()["verdicts"][0]


def _days(count: int, trials: int, sd: float, **changes: Any) -> dict[str, Any]:
    days = {"count": count, "sd": sd, "named": changes.pop("named", True)}
    return {"levels": [2, 4, 6, 8, 10, 12, 14], "trials": trials, "days": days, **changes}


# The test's constants were chosen on these and others like them, with other seeds.
TUNED_ON = [
    Case("Base", "rare", {}, level=8.2),
    Case("Base", "usual", {}, level=10),
    Case("Ceiling 0.89", "rare", {"ceiling": 0.89}, level=12),
    Case(
        "Ceiling 0.89, twice as steep, 10 trials",
        "rare",
        {"ceiling": 0.89, "inflection": 5, "steepness": 2, "trials": 10},
        12,
    ),
    Case("Ceiling 0.8", "rare", {"ceiling": 0.8}, level=18),
    Case("Falls back to 0.7 at 12", "rare", {"losses": {10: 0, 12: 0.3}}, level=12),
    *(Case(f"6 days of 5 trials, sd {sd}", "rare", _days(6, 5, sd), where=0.9) for sd in (1, 2)),
    *(Case(f"6 days of 5 trials, sd {sd}", "common", _days(6, 5, sd), where=0.982) for sd in (1, 2)),
    *(Case(f"3 days of 10 trials, sd {sd}", "rare", _days(3, 10, sd), where=0.9) for sd in (1, 2)),
    Case("5 days of 8 trials, sd 1.5, with no day column", "rare", _days(5, 8, 1.5, named=False), where=0.9),
]
_RANGE = {"inflection": 50, "steepness": -0.12, "levels": [10, 20, 30, 40, 50, 60, 70], "trials": 40}
_DENSE = {"levels": {"start": 0, "stop": 14, "count": 29}, "trials": 8}
HELD_OUT = [
    Case("Success falls with level, 40 trials at 10 to 70", "rare", _RANGE, where=0.9),
    Case("Success falls with level, 40 trials at 10 to 70", "usual", _RANGE, where=0.985),
    Case("Probit, 50 trials", "rare", {"steepness": 0.5, "trials": 50}, where=0.9, link="probit"),
    Case("Probit, 50 trials", "usual", {"steepness": 0.5, "trials": 50}, level=10, link="probit"),
    Case("8 trials at 29 levels", "rare", _DENSE, where=0.9),
    Case("8 trials at 29 levels", "usual", _DENSE, where=0.99),
    Case("Floor 0.3, ceiling 0.87, 60 trials", "rare", {"floor": 0.3, "ceiling": 0.87, "trials": 60}, level=11),
    Case("Ceiling 0.9, a million trials", "rare", {"ceiling": 0.9, "steepness": 3, "trials": 10**6}, level=12),
    Case("Ceiling 0.96, 200 trials", "usual", {"ceiling": 0.96, "steepness": 1.5, "trials": 200}, level=12),
    Case("Falls back to 0.85 at 12, 40 trials", "rare", {"losses": {9: 0, 12: 0.15}, "trials": 40}, level=12),
    Case("80% required, 20 trials", "rare", {"trials": 20}, where=0.8, rate=0.8),
    Case("99% required, 300 trials", "rare", {"trials": 300}, where=0.99, rate=0.99),
    Case("8 days of 4 trials, sd 1.5", "rare", _days(8, 4, 1.5), where=0.9),
    Case("8 days of 4 trials, sd 1.5", "common", _days(8, 4, 1.5), where=0.982),
    Case("5 days of 15 trials, sd 1.5", "rare", _days(5, 15, 1.5), where=0.9),
    Case("2 days of 25 trials, sd 1.5", "rare", _days(2, 25, 1.5), where=0.9),
    Case("4 days of 10 trials, sd 1, ceiling 0.88", "rare", _days(4, 10, 1, ceiling=0.88), level=12),
    Case("7 days of 6 trials, sd 1.5, with no day column", "rare", _days(7, 6, 1.5, named=False), where=0.9),
]
# Where the test is known to err more often than it should.
LIMITS = [
    Case("A dip to 0.85 at 10 alone", "rare", {"inflection": 4, "losses": {8: 0, 10: 0.148, 12: 0}}, 10),
    Case("12 days of 10 trials, sd 3", "rare", _days(12, 10, 3), where=0.9),
    Case("3 days of 10 trials, sd 2, with no day column", "rare", _days(3, 10, 2, named=False), where=0.9),
]


def shares(job: Job, findings: Findings) -> None:
    repetitions = 20 if job.quick else 400
    section = findings.section(
        "Beyond the paper: the verdict",
        f"{repetitions} campaigns of each design. The base curve is expit(x − 6), with 30 trials at each of 2, 4, … "
        "12, or up to 14 with days. The requirement is 90% success with 95% confidence, unless stated.",
    )
    for caption, cases in (("Tuned on.", TUNED_ON), ("Held out.", HELD_OUT), ("Known limits.", LIMITS)):
        rows = []
        for case in cases:
            found = case.judged(repetitions)
            figures = [found["true_rate"], found["shares"]["demonstrated"], found["shares"]["not met"]]
            rows.append([case.name, f"{found['sir']:.3g}", case.wanted, *(f"{share:.1%}" for share in figures)])
        section.table(["Truth", "Level", "Wanted", "True rate", "Demonstrated", "Not met"], rows, caption)
