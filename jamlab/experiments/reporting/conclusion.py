"""What a sweep found, in words: who is best, by how much and how surely.

A setting is clearly best only if it is ahead of every other one in its environment beyond chance, as `Comparisons`
tests it. With one environment the finding tells of the best setting and its lead over the next. With several it counts
where each setting is clearly best, and comes with a table.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from jamlab.experiments.reporting.comparisons import BETTER, TOO_FEW, UNSURE, Comparisons, Pair
from jamlab.experiments.reporting.sweeps import Environment, Setting, Sweeps
from jamlab.experiments.reporting.table import decimals, interval_text
from jamlab.experiments.spec.labels import SWEEP
from jamlab.experiments.statistics import ENOUGH_SEEDS
from jamlab.pages import Table

CLEAR = "clearly best"
ALONE = "the only setting"
MOST_NAMED = 3  # winners in a headline

_NO_WINNER = "No setting is clearly best"
_TOO_FEW_HEADLINE = "Too few seeds to tell which setting is best"
_SEEDS_NEEDED = f"It takes {ENOUGH_SEEDS} seeds of each setting to tell a lead from chance."


class Finding(NamedTuple):
    """`clear` if some setting is best beyond chance. With several environments, `table` has a row for each."""

    headline: str
    text: str
    clear: bool = False
    table: Table | None = None

    def __str__(self) -> str:
        return f"{self.headline}. {self.text}"


class _Contest(NamedTuple):
    """An environment, and its best setting's lead over each other one, the closest first."""

    env: Environment
    leads: Sequence[Pair]

    @property
    def best(self) -> Setting:
        return self.env.ranking[0]

    @property
    def status(self) -> str:
        if not self.leads:
            return ALONE
        verdicts = {pair.verdict for pair in self.leads}
        if verdicts == {BETTER}:
            return CLEAR
        return UNSURE if UNSURE in verdicts else TOO_FEW


def find(sweeps: Sweeps, comparisons: Comparisons) -> Finding:
    """The finding of one or more sweeps."""
    contests = [_Contest(env, pairs[: len(env.ranking) - 1]) for env, pairs in comparisons.by_environment]
    if not contests:
        return Finding("No setting has a score", "A setting gets one once its trials have ended, unless all failed.")
    if len(sweeps.environments) > 1:
        finding = _in_several_environments(contests, comparisons)
    else:
        finding = _in_one_environment(contests[0], comparisons)
    return finding._replace(text=" ".join([finding.text, *_remarks(sweeps, comparisons)]))


def _remarks(sweeps: Sweeps, comparisons: Comparisons) -> list[str]:
    remarks = []
    if sweeps.environments[0].mixed:
        remarks.append("The settings differ in their environments.")

    alike = [pair for pair in comparisons.pairs if pair.like_for_like and pair.verdict != TOO_FEW]
    if alike:
        wins = Counter(sweeps.labels.value(SWEEP, pair.first.sweep) for pair in alike if pair.verdict == BETTER)
        ahead = "no sweep is clearly ahead in any"
        if wins:
            ahead = " and ".join(f"{name} is clearly ahead in {count:,}" for name, count in wins.most_common())
        remarks.append(f"Like for like, {ahead} of {len(alike):,} compared.")

    unscored = sum(not setting.scored for setting in sweeps.settings)
    if unscored:
        remarks.append(f"Left out for want of a score: {unscored:,} of {len(sweeps.settings):,} settings.")
    return remarks


def _in_one_environment(contest: _Contest, comparisons: Comparisons) -> Finding:
    best = contest.best
    score, interval = _score_texts(best)
    seeds = len(best.group.returns)
    basis = "from one seed"
    if seeds > 1:
        basis = f"the interquartile mean of {seeds} seeds, with a 95% interval of {interval}"
    if contest.status == ALONE:
        return Finding(f"{best.short} returns {score}", f"That is {basis}.")

    sentences = [f"{best.short} returns {score}: {basis}.", _lead_sentence(contest.leads[0], comparisons)]
    if contest.status == TOO_FEW:
        return Finding(_TOO_FEW_HEADLINE, " ".join([*sentences, _SEEDS_NEEDED]))
    others = len(contest.leads)
    if others > 1:
        beaten = sum(pair.verdict == BETTER for pair in contest.leads)
        if beaten == others:
            share = "all"
        elif beaten:
            share = f"{beaten} of the"
        else:
            share = "none of the"
        sentences.append(f"It is clearly ahead of {share} {others:,} other settings.")
    if contest.status == CLEAR:
        return Finding(f"{best.short} is best", " ".join(sentences), clear=True)
    return Finding(_NO_WINNER, " ".join(sentences))


def _lead_sentence(lead: Pair, comparisons: Comparisons) -> str:
    size = _lead_text(lead, comparisons)
    if not lead.difference:
        return f"It ties with {lead.second.short}: a lead of {size}."
    if lead.verdict == UNSURE:
        return f"It leads {lead.second.short} by {size}, which may be chance."
    return f"It leads {lead.second.short} by {size}."


def _in_several_environments(contests: Sequence[_Contest], comparisons: Comparisons) -> Finding:
    statuses = Counter(contest.status for contest in contests)
    clear = [contest for contest in contests if contest.status == CLEAR]
    contested = [contest for contest in contests if contest.leads]

    sentences = []
    if contested:
        widest = max(clear or contested, key=lambda contest: contest.leads[0].difference)
        lead = widest.leads[0]
        kind = "clear lead" if clear else "lead"
        sentences.append(
            f"The widest {kind} is at {widest.env.title}, where {lead.first.short} is ahead of "
            f"{lead.second.short} by {_lead_text(lead, comparisons)}."
        )
    if statuses[UNSURE] == len(contests):
        sentences.append("In every environment the lead may be chance.")
    elif statuses[UNSURE]:
        sentences.append(f"In {statuses[UNSURE]:,} of {len(contests):,} environments the lead may be chance.")
    if statuses[TOO_FEW]:
        sentences.append(_SEEDS_NEEDED)

    if clear:
        headline = _winners_headline(clear, len(contests))
    elif statuses[TOO_FEW] and not statuses[UNSURE]:
        headline = _TOO_FEW_HEADLINE
    else:
        headline = _NO_WINNER
    return Finding(headline, " ".join(sentences), bool(clear), _contest_table(contests, comparisons))


def _winners_headline(clear: Sequence[_Contest], environments: int) -> str:
    """Such as "a is best in 2 of 4 environments, b in 1"."""
    winners = Counter(contest.best.short for contest in clear).most_common(MOST_NAMED)
    first_name, first_count = winners[0]
    parts = [f"{first_name} is best in {first_count:,} of {environments:,} environments"]
    parts += [f"{name} in {count:,}" for name, count in winners[1:]]
    unnamed = len(clear) - sum(count for _, count in winners)
    if unnamed:
        parts.append(f"others in {unnamed:,}")
    return ", ".join(parts)


def _contest_table(contests: Sequence[_Contest], comparisons: Comparisons) -> Table:
    """A row for each environment."""
    shown = []
    saved = []
    for contest in contests:
        lead_texts = ["-"] * 3
        lead_values: list[object] = [None] * 4
        if contest.leads:
            lead = contest.leads[0]
            lead_texts = [lead.second.short, *lead.texts()]
            lead_values = [lead.second.short, lead.difference, *lead.bounds]
        best = contest.best
        score, _ = _score_texts(best)
        shown.append([contest.env.title, best.short, score, *lead_texts, contest.status])
        saved.append([contest.env.title, best.short, best.summary["iqm"], *lead_values, contest.status])

    caption = "Returns are compared only within an environment. "
    caption += "Clearly best: ahead of every other setting beyond chance"
    if comparisons.correction:
        caption += f", {comparisons.correction}"
    shown_columns = ["environment", "highest", "IQM", "next", "lead", "95% interval", "verdict"]
    saved_columns = ["environment", "highest", "iqm", "next", "lead", "low", "high", "verdict"]
    return Table(shown_columns, shown, f"{caption}.", (saved_columns, saved))


def _lead_text(lead: Pair, comparisons: Comparisons) -> str:
    difference, interval = lead.texts()
    if lead.margin is None:
        return difference
    if comparisons.correction:
        interval += f", {comparisons.correction}"
    return f"{difference} (95% interval {interval})"


def _score_texts(setting: Setting) -> tuple[str, str]:
    """Its score, and the score's interval."""
    summary = setting.summary
    digits = decimals(summary["iqm"], summary["optimal_return"])
    return f"{summary['iqm']:.{digits}f}", interval_text(summary, digits)
