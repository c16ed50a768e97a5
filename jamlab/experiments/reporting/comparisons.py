"""Which setting beats which, with the correction for asking that of many pairs.

Only settings in the same environment are compared, and only those with enough seeds are tested. The test is Welch's,
on the difference of interquartile means. Bonferroni's correction counts every pair that could be tested, and not only
those that are listed, since the data chose which are listed.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jamlab.experiments.reporting.sweeps import Environment, Setting
from jamlab.experiments.reporting.table import decimals
from jamlab.experiments.statistics import ENOUGH_SEEDS, at_least_typical, iqm_error, probability_better, welch_test
from jamlab.pages import Table

BETTER = "better"
UNSURE = "cannot tell"
TOO_FEW = "too few seeds to tell"

# Up to this many settings in an environment. With more, only the best is set against each other one.
EVERY_PAIR_SHOWN = 5
EVERY_PAIR_SAVED = 60

_ROUNDING = 1e-9  # of a return; a smaller difference is no difference, however well the seeds agree
_SHOWN_COLUMNS = ["environment", "first", "second", "difference", "95% interval", "p", "one run wins", "verdict"]
_SAVED_COLUMNS = ["environment", "first", "second", "difference", "low", "high", "p_value", "probability", "verdict"]


class Pair(NamedTuple):
    """`first` has the higher score. `margin` and `p_value` are corrected, and None with too few seeds."""

    first: Setting
    second: Setting
    difference: float
    margin: float | None = None
    p_value: float | None = None

    @property
    def verdict(self) -> str:
        """`BETTER` if the first is ahead beyond chance; otherwise `UNSURE` or `TOO_FEW`."""
        if self.margin is None:
            return TOO_FEW
        return BETTER if self.difference > self.margin else UNSURE

    @property
    def like_for_like(self) -> bool:
        """Whether it is one setting in two sweeps."""
        return self.first.case == self.second.case

    @property
    def bounds(self) -> tuple[float, float] | tuple[None, None]:
        """The 95% interval of the difference."""
        if self.margin is None:
            return None, None
        return self.difference - self.margin, self.difference + self.margin

    def texts(self) -> tuple[str, str]:
        """The difference and its interval, with the digits that it takes to see a small but clear one."""
        digits = decimals(self.first.summary["iqm"], self.second.summary["iqm"])
        low, high = self.bounds
        if low is None:
            return f"{self.difference:.{digits}f}", "-"
        if self.verdict == BETTER:
            first_digit_of_low = -math.floor(math.log10(low))
            digits = max(digits, first_digit_of_low)
        return f"{self.difference:.{digits}f}", f"{low:z.{digits}f} to {high:z.{digits}f}"


class Comparisons:
    """The pairs of settings within each environment.

    Attributes:
        family: The number of pairs that the correction is for.
        by_environment: Each environment that has a score, with its pairs. The best setting's pairs come first, the
            closest of them first of all.
    """

    def __init__(self, environments: Sequence[Environment]) -> None:
        self.family = 0
        self._errors: dict[Setting, float] = {}  # of the settings that are tested
        for env in environments:
            tested = [setting for setting in env.ranking if _seeds(setting) >= ENOUGH_SEEDS]
            if tested:
                self.family += math.comb(len(tested), 2)
                errors = at_least_typical(list(map(_standard_error, tested)), list(map(_seeds, tested)))
                self._errors |= zip(tested, errors, strict=True)
        self.by_environment = [(env, self._tested(_listed_pairs(env.ranking))) for env in environments if env.ranking]

    @property
    def pairs(self) -> list[Pair]:
        """Those of all environments."""
        return [pair for _, pairs in self.by_environment for pair in pairs]

    @property
    def correction(self) -> str:
        """The correction in words, if there is any."""
        return f"corrected for {self.family:,} pairs" if self.family > 1 else ""

    def table(self) -> Table:
        """The pairs that a page has room for. Its CSV has all that are listed."""
        shown = []
        saved = []
        for env, pairs in self.by_environment:
            for pair in pairs:
                chance = float(probability_better(pair.first.group.returns, pair.second.group.returns))
                names = [env.title, pair.first.short, pair.second.short]
                saved.append([*names, pair.difference, *pair.bounds, pair.p_value, chance, pair.verdict])
                if len(env.ranking) <= EVERY_PAIR_SHOWN or pair.first is env.ranking[0] or pair.like_for_like:
                    shown.append([*names, *pair.texts(), _p_text(pair.p_value), f"{chance:.2f}", pair.verdict])
        columns = list(_SHOWN_COLUMNS)
        if not any(env.title for env, _ in self.by_environment):  # so the first column would be empty
            columns = columns[1:]
            shown = [row[1:] for row in shown]
        return Table(columns, shown, self._caption(), (list(_SAVED_COLUMNS), saved))

    def _caption(self) -> str:
        caption = "Difference: of the interquartile means, by Welch's test."
        if self.correction:
            caption += f" Its interval and p are {self.correction} (Bonferroni), so the verdicts hold all together."
        caption += " One run wins: the chance that a run of the first beats a run of the second."
        most_settings = max((len(env.ranking) for env, _ in self.by_environment), default=0)
        if most_settings > EVERY_PAIR_SHOWN:
            caption += f" Among more than {EVERY_PAIR_SHOWN} settings, only the best is set against each other one"
            if any(pair.like_for_like for pair in self.pairs):
                caption += ", and each against itself in another sweep"
            caption += "; the CSV has every pair"
            if most_settings > EVERY_PAIR_SAVED:
                caption += f" among up to {EVERY_PAIR_SAVED}"
            caption += "."
        return caption

    def _tested(self, pairs: list[Pair]) -> list[Pair]:
        """The same pairs, with a margin and a p-value for those whose settings both have enough seeds."""
        testable = {
            index: pair
            for index, pair in enumerate(pairs)
            if pair.first in self._errors and pair.second in self._errors
        }
        if not testable:
            return pairs
        differences = [pair.difference for pair in testable.values()]
        errors = [[self._errors[pair.first], self._errors[pair.second]] for pair in testable.values()]
        seeds = [[_seeds(pair.first), _seeds(pair.second)] for pair in testable.values()]
        p_values, margins = welch_test(differences, errors, seeds, self.family)
        tested = list(pairs)
        for index, p_value, margin in zip(testable, p_values, margins, strict=True):
            tested[index] = pairs[index]._replace(margin=float(margin), p_value=float(p_value))
        return tested


def _listed_pairs(ranking: Sequence[Setting]) -> list[Pair]:
    """The best against each other setting; then all other pairs or, among very many, those that are like for like."""
    best, *others = ranking
    couples = [(best, other) for other in others]
    if len(ranking) <= EVERY_PAIR_SAVED:
        couples += itertools.combinations(others, 2)
    else:
        by_case: dict[str, list[Setting]] = {}
        for setting in others:
            by_case.setdefault(setting.case, []).append(setting)
        for alike in by_case.values():
            couples += itertools.combinations(alike, 2)
    return [Pair(first, second, first.summary["iqm"] - second.summary["iqm"]) for first, second in couples]


def _seeds(setting: Setting) -> int:
    return len(setting.group.returns)


def _standard_error(setting: Setting) -> float:
    """That of the spread between seeds, but never less than the scoring episodes and rounding allow."""
    trials = setting.group.trials
    returns = setting.group.returns
    scoring_error = math.hypot(*(trial.get("return_standard_error") or 0 for trial in trials)) / len(trials)
    size = float(np.abs(returns).max()) or _ROUNDING  # the test divides by the error, so it must not be 0
    return max(iqm_error(returns), scoring_error, _ROUNDING * size)


def _p_text(p_value: float | None) -> str:
    if p_value is None:
        return "-"
    return "< 0.001" if p_value < 0.001 else f"{p_value:.3f}"
