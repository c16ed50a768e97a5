"""The verdict on a requirement: at least `rate` success at `level`, with `confidence`.

Any borrowing can hide a bias too small to detect, so by default the reference stage must carry the verdict alone.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from jamlab.fusion.best_fit import best_fit
from jamlab.fusion.curves import Curves
from jamlab.fusion.decision.answers import probability_of_meeting
from jamlab.fusion.decision.checks import SIGNIFICANCE, fit_p_value
from jamlab.fusion.decision.settings import FusionSettings
from jamlab.fusion.records import Array, Stage

DEMONSTRATED = "demonstrated"
BORROWED = "rests on borrowed data"
UNDECIDED = "not demonstrated"
NOT_MET = "not met"
WITHHELD = "withheld"


def judge(
    level: float,
    fused: Curves,
    alone: Curves,
    stages: Sequence[Stage],
    direction: int,
    trusted: bool,
    settings: FusionSettings,
) -> dict[str, Any]:
    rate, confidence, name = settings.rate, settings.confidence, stages[-1].name
    probability = probability_of_meeting(fused, level, rate)
    own, basis = _own_support(level, alone, stages[-1], direction, rate)
    borrows = len(stages) > 1 and fused is not alone
    if not trusted:
        status, reason = WITHHELD, "the sampling diagnostics failed"
    elif min(probability, own) >= confidence:
        status, reason = DEMONSTRATED, f"'{name}' alone supports it"
    elif probability >= confidence and borrows:
        status = DEMONSTRATED if settings.accept_borrowed else BORROWED
        reason = f"the fused curve supports it, but '{name}' alone does not"
        reason += "; borrowed data were accepted" if settings.accept_borrowed else ""
    elif max(probability, probability_of_meeting(alone, level, rate)) <= 1 - confidence:
        status, reason = NOT_MET, "the data speak against it"
    else:
        status, reason = UNDECIDED, "the data neither show it nor rule it out"
    evidence = f"{percent(probability)} fused; " if borrows else ""
    return {
        "status": status,
        "sir": level,
        "rate": rate,
        "confidence": confidence,
        "probability": probability,
        "reference_probability": own,
        "text": f"At least {100 * rate:g}% success at level {level:g}, with {100 * confidence:g}% confidence: "
        f"{reason} ({evidence}{percent(own)} from '{name}' alone, by {basis}).",
    }


def percent(probability: float) -> str:
    """Rounded down, so that 94.99% never reads as 95%, nor a finite sample as certainty."""
    return f"{min(int(1000 * probability), 999) / 10:g}%"


def _own_support(level: float, alone: Curves, reference: Stage, direction: int, rate: float) -> tuple[float, str]:
    """The reference's curve speaks only if its data fix it, it fits them, and a level this hard was tried."""
    as_hard = np.flatnonzero(direction * reference.levels <= direction * level)[::-direction]  # the nearest first
    if not as_hard.size:
        return 0.0, "no trial at a level this hard"
    if reference.pattern == "overlapping" and fit_p_value(reference, best_fit(reference, alone.family)) >= SIGNIFICANCE:
        return probability_of_meeting(alone, level, rate), "its own curve"
    return _exact_support(reference.successes[as_hard], reference.failures[as_hard], rate)


def _exact_support(successes: Array, failures: Array, rate: float) -> tuple[float, str]:
    """One less the p-value of a binomial test at the nearest level, and at harder ones up to the first failure."""
    used = max(1, np.count_nonzero(failures.cumsum() == 0))
    won, lost = successes[:used].sum(), failures[:used].sum()
    support = 1 - float(special.betainc(won, lost + 1, rate)) if won else 0.0
    return support, f"an exact test of {won:.0f} successes in {won + lost:.0f} trials"
