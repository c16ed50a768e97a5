"""Which setting beats which, with the correction for asking that of many pairs."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jamlab.experiments.reporting.sweeps import Environment, Setting
from jamlab.experiments.reporting.table import decimals
from jamlab.experiments.statistics import ENOUGH_SEEDS, at_least_typical, iqm_error, probability_better, welch_test
from jamlab.pages import Table

BETTER, UNSURE, TOO_FEW = "better", "cannot tell", "too few seeds to tell"
EVERY_PAIR_SHOWN, EVERY_PAIR_SAVED = 5, 60  # settings in an environment; with more, the best against each other one
_ROUNDING = 1e-9  # of a return; a smaller difference is no difference, however well the seeds agree


class Pair(NamedTuple):
    """`first` has the higher score. `margin` and `p_value` are corrected, and None with too few seeds."""

    first: Setting
    second: Setting
    difference: float
    margin: float | None = None
    p_value: float | None = None

    @property
    def verdict(self) -> str:
        return TOO_FEW if self.margin is None else BETTER if self.difference > self.margin else UNSURE

    @property
    def like_for_like(self) -> bool:
        """Whether it is one setting in two sweeps."""
        return self.first.case == self.second.case

    @property
    def bounds(self) -> tuple[float, float] | tuple[None, None]:
        return (None, None) if self.margin is None else (self.difference - self.margin, self.difference + self.margin)

    def texts(self) -> tuple[str, str]:
        """The difference and its interval, with the digits that it takes to see a small but clear one."""
        digits = decimals(self.first.summary["iqm"], self.second.summary["iqm"])
        if self.verdict == BETTER:
            digits = max(digits, -math.floor(math.log10(self.difference - (self.margin or 0))))
        low, high = self.bounds
        return f"{self.difference:.{digits}f}", "-" if low is None else f"{low:z.{digits}f} to {high:z.{digits}f}"


class Comparisons:
    """The pairs within each environment. The correction is for all pairs, since the data chose which are listed."""

    def __init__(self, environments: Sequence[Environment]) -> None:
        tested = [[each for each in env.ranking if len(each.group.returns) >= ENOUGH_SEEDS] for env in environments]
        self.family = sum(math.comb(len(settings), 2) for settings in tested)
        self._errors: dict[Setting, float] = {}
        for settings in filter(None, tested):
            errors = at_least_typical(list(map(_error, settings)), [len(each.group.returns) for each in settings])
            self._errors |= zip(settings, errors, strict=True)
        self.by_environment = [(env, self._pairs(env.ranking)) for env in environments if env.ranking]

    @property
    def pairs(self) -> list[Pair]:
        return [pair for _, pairs in self.by_environment for pair in pairs]

    @property
    def correction(self) -> str:
        return f"corrected for {self.family:,} pairs" if self.family > 1 else ""

    def table(self) -> Table:
        rows, data, shortened = [], [], set()
        for env, pairs in self.by_environment:
            for pair in pairs:
                chance = float(probability_better(pair.first.group.returns, pair.second.group.returns))
                names = [env.title, pair.first.short, pair.second.short]
                data.append([*names, pair.difference, *pair.bounds, pair.p_value, chance, pair.verdict])
                if len(env.ranking) <= EVERY_PAIR_SHOWN or pair.first is env.ranking[0] or pair.like_for_like:
                    rows.append([*names, *pair.texts(), _p_text(pair.p_value), f"{chance:.2f}", pair.verdict])
            shortened |= {len(env.ranking) > limit and limit for limit in (EVERY_PAIR_SHOWN, EVERY_PAIR_SAVED)}
        caption = "Difference: of the interquartile means, by Welch's test."
        if self.correction:
            caption += f" Its interval and p are {self.correction} (Bonferroni), so the verdicts hold all together."
        caption += " One run wins: the chance that a run of the first beats a run of the second."
        if EVERY_PAIR_SHOWN in shortened:
            caption += f" Among more than {EVERY_PAIR_SHOWN} settings, only the best is set against each other one"
            caption += ", and each against itself in another sweep" * any(p.like_for_like for p in self.pairs)
            caption += "; the CSV has every pair" + f" among up to {EVERY_PAIR_SAVED}" * (EVERY_PAIR_SAVED in shortened)
            caption += "."
        columns = ["environment", "first", "second", "difference", "95% interval", "p", "one run wins", "verdict"]
        saved = [*columns[:4], "low", "high", "p_value", "probability", "verdict"]
        start = int(not any(env.title for env, _ in self.by_environment))
        return Table(columns[start:], [row[start:] for row in rows], caption, (saved, data))

    def _pairs(self, ranking: Sequence[Setting]) -> list[Pair]:
        """The best setting's pairs come first, the closest of them first of all."""
        alike: dict[str, list[Setting]] = {}
        for setting in ranking[1:]:
            alike.setdefault(setting.case if len(ranking) > EVERY_PAIR_SAVED else "", []).append(setting)
        listed = [(ranking[0], other) for other in ranking[1:]]
        listed += [couple for settings in alike.values() for couple in itertools.combinations(settings, 2)]
        pairs = [Pair(first, second, first.summary["iqm"] - second.summary["iqm"]) for first, second in listed]
        tested = {i: pair for i, pair in enumerate(pairs) if pair.first in self._errors and pair.second in self._errors}
        if tested:
            errors = [[self._errors[each] for each in pair[:2]] for pair in tested.values()]
            seeds = [[len(pair.first.group.returns), len(pair.second.group.returns)] for pair in tested.values()]
            results = welch_test([pair.difference for pair in tested.values()], errors, seeds, self.family)
            for index, p_value, margin in zip(tested, *results, strict=True):
                pairs[index] = pairs[index]._replace(margin=float(margin), p_value=float(p_value))
        return pairs


def _error(setting: Setting) -> float:
    """Never less than the scoring episodes allow."""
    trials, returns = setting.group.trials, setting.group.returns
    scoring = math.hypot(*(trial.get("return_standard_error") or 0 for trial in trials)) / len(trials)
    return max(iqm_error(returns), scoring, _ROUNDING * (float(np.abs(returns).max()) or _ROUNDING))


def _p_text(p_value: float | None) -> str:
    return "-" if p_value is None else "< 0.001" if p_value < 0.001 else f"{p_value:.3f}"
