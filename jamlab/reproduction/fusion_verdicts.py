"""Beyond the fusion paper: how often the verdict is "demonstrated", where that is wrong and where it is right."""

from typing import Any, NamedTuple

from jamlab.fusion import study
from jamlab.reproduction import Job
from jamlab.reproduction.claims import Findings

ASSUMPTIONS: dict[str, dict[str, Any]] = {
    "No dip": {},
    "Direction": {"direction": "rising"},
    "Steepness 0.8": {"direction": "rising", "least_steepness": 0.8},
}
_BASE = {"name": "field", "inflection": 6, "steepness": 1, "levels": [2, 4, 6, 8, 10, 12], "trials": 30}


class Case(NamedTuple):
    """One stage that differs from the base by `changes`, with a requirement at a level or where the true rate is so."""

    name: str
    changes: dict[str, Any]
    level: float | None = None
    where: float | None = None

    def judged(self, repetitions: int, assumption: str) -> dict[str, Any]:
        """The true rate at the required level, and the share of each verdict under one of `ASSUMPTIONS`."""
        found = study(
            {"stages": [_BASE | self.changes]},
            repetitions=repetitions,
            require=self.level,
            require_where=self.where or (),
            ray=False,
            **ASSUMPTIONS[assumption],
        )
        return found.to_dict()["verdicts"][0]


def _days(count: int, trials: int, sd: float, named: bool = True) -> dict[str, Any]:
    return {"levels": [2, 4, 6, 8, 9, 10, 11, 12], "trials": trials, "days": {"count": count, "sd": sd, "named": named}}


# The inflections put a floored curve at 0.9 on the required level.
INDEPENDENT = [
    Case("Floor 0.7", {"floor": 0.7, "inflection": 7.30686}, level=8),
    Case("Floor 0.85, asked between two levels, 100 trials", {"floor": 0.85, "inflection": 9.7, "trials": 100}, 9),
    Case("A step from 0.88 to 1, asked between two levels", {"floor": 0.88, "inflection": 9.5, "steepness": 50}, 9),
    Case("A shoulder at 0.88", {"inflection": 0, "losses": {10: 0.12, 12: 0}}, level=10),
    Case("Base", {}, level=8.2),
    Case("Base", {}, level=10),
    Case("Base, 10 trials", {"trials": 10}, level=10),
    Case("Base, 3 trials at each of 0 to 10", {"trials": 3, "levels": list(range(11))}, level=10),
    Case("Ceiling 0.89, inflection 5, 10 trials", {"ceiling": 0.89, "inflection": 5, "trials": 10}, level=12),
]
# Each inflection puts the mean rate over all days at 0.9 on a tried level, where an error is likeliest.
WITH_DAYS = [
    Case("6 days of 10 trials, sd 1", _days(6, 10, 1) | {"inflection": 6.436}, level=9),
    Case("6 days of 5 trials, sd 2", _days(6, 5, 2) | {"inflection": 5.58}, level=9),
    Case("6 days of 10 trials, sd 2", _days(6, 10, 2) | {"inflection": 5.58}, level=9),
    Case("3 days of 40 trials, sd 2", _days(3, 40, 2) | {"inflection": 5.58}, level=9),
    Case("12 days of 10 trials, sd 3", _days(12, 10, 3) | {"inflection": 5.52}, level=10),
    Case("3 days of 20 trials, sd 2, with no day column", _days(3, 20, 2, named=False) | {"inflection": 5.58}, 9),
    Case("6 days of 10 trials, sd 1", _days(6, 10, 1), level=11),
]


def shares(job: Job, findings: Findings) -> None:
    """A table for independent trials and one for days, with a column for each assumption."""
    repetitions = 20 if job.quick else 2000
    section = findings.section(
        "Beyond the paper: the verdict",
        f"The share of {repetitions:,} campaigns that demonstrate 90% success with 95% confidence, under each "
        "assumption. The base curve is expit(x − 6), with 30 trials at each of 2, 4, … 12; days add 9 and 11. "
        "A floor, a step, a shoulder and a ceiling are less steep than 0.8, and so break that assumption.",
    )
    for caption, cases in (("Independent trials.", INDEPENDENT), ("Days that shift the curve.", WITH_DAYS)):
        rows = []
        for case in cases:
            studies = [case.judged(repetitions, assumption) for assumption in ASSUMPTIONS]
            demonstrated = [f"{verdicts['shares']['demonstrated']:.1%}" for verdicts in studies]
            rows.append([case.name, f"{studies[0]['sir']:.3g}", f"{studies[0]['true_rate']:.1%}", *demonstrated])
        section.table(["Truth", "Level", "True rate", *ASSUMPTIONS], rows, caption)
