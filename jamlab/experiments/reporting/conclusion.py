"""What a sweep found, in words: who is best, by how much and how surely."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from jamlab.experiments.reporting.comparisons import BETTER, TOO_FEW, UNSURE, Comparisons, Pair
from jamlab.experiments.reporting.sweeps import Environment, Setting, Sweeps
from jamlab.experiments.reporting.table import decimals
from jamlab.experiments.spec.labels import SWEEP
from jamlab.experiments.statistics import ENOUGH_SEEDS
from jamlab.pages import Table

CLEAR, ALONE = "clearly best", "the only setting"
MOST_NAMED = 3


class Finding(NamedTuple):
    """`clear` if some setting is best beyond chance. With several environments, `table` has a row for each."""

    headline: str
    text: str
    clear: bool = False
    table: Table | None = None

    def __str__(self) -> str:
        return f"{self.headline}. {self.text}"


def find(sweeps: Sweeps, comparisons: Comparisons) -> Finding:
    environments, labels = sweeps.environments, sweeps.labels
    leads = [(env, pairs[: len(env.ranking) - 1]) for env, pairs in comparisons.by_environment]
    if not leads:
        return Finding("No setting has a score", "A setting gets one once its trials have ended, unless all failed.")
    finding = _in_several(leads, comparisons) if len(environments) > 1 else _in_one(*leads[0], comparisons)
    remarks = ["The settings differ in their environments."] * environments[0].mixed
    if twins := [pair for pair in comparisons.pairs if pair.like_for_like and pair.verdict != TOO_FEW]:
        wins = Counter(labels.value(SWEEP, pair.first.sweep) for pair in twins if pair.verdict == BETTER)
        ahead = " and ".join(f"{name} is clearly ahead in {count:,}" for name, count in wins.most_common())
        remarks.append(f"Like for like, {ahead or 'no sweep is clearly ahead in any'} of {len(twins):,} compared.")
    total = sum(len(env.settings) for env in environments)
    if unscored := total - sum(len(env.ranking) for env in environments):
        remarks.append(f"Left out for want of a score: {unscored:,} of {total:,} settings.")
    return finding._replace(text=" ".join([finding.text, *remarks]))


def _in_one(env: Environment, leads: Sequence[Pair], comparisons: Comparisons) -> Finding:
    best = env.ranking[0]
    score, span = _score(best)
    seeds = len(best.group.returns)
    basis = f"the interquartile mean of {seeds} seeds, with a 95% interval of {span}" if seeds > 1 else "from one seed"
    if not leads:
        return Finding(f"{best.short} returns {score}", f"That is {basis}.")
    lead, status = leads[0], _status(leads)
    text = f"{best.short} returns {score}: {basis}. "
    text += f"It leads {lead.second.short} by " if lead.difference else f"It ties with {lead.second.short}: a lead of "
    text += _lead_text(lead, comparisons)
    text += ", which may be chance." if lead.verdict == UNSURE and lead.difference else "."
    if status == TOO_FEW:
        text += f" It takes {ENOUGH_SEEDS} seeds of each setting to tell a lead from chance."
        return Finding("Too few seeds to tell which setting is best", text)
    if len(leads) > 1:
        beaten = sum(pair.verdict == BETTER for pair in leads)
        share = "all" if beaten == len(leads) else f"{beaten or 'none'} of the"
        text += f" It is clearly ahead of {share} {len(leads):,} other settings."
    return Finding(f"{best.short} is best" if status == CLEAR else "No setting is clearly best", text, status == CLEAR)


def _in_several(leads: Sequence[tuple[Environment, Sequence[Pair]]], comparisons: Comparisons) -> Finding:
    rows, data = [], []
    for env, pairs in leads:
        best, lead = env.ranking[0], pairs[0] if pairs else None
        texts = [lead.second.short, *lead.texts()] if lead else ["-"] * 3
        numbers = [lead.second.short, lead.difference, *lead.bounds] if lead else [None] * 4
        rows.append([env.title, best.short, _score(best)[0], *texts, _status(pairs)])
        data.append([env.title, best.short, best.summary["iqm"], *numbers, _status(pairs)])
    columns = ["environment", "highest", "IQM", "next", "lead", "95% interval", "verdict"]
    saved = ["environment", "highest", "iqm", "next", "lead", "low", "high", "verdict"]
    caption = (
        "Returns are compared only within an environment. Clearly best: ahead of every other setting beyond chance"
    )
    table = Table(columns, rows, ", ".join(filter(None, [caption, comparisons.correction])) + ".", (saved, data))

    statuses, of_all = Counter(row[-1] for row in rows), f"of {len(rows):,} environments"
    winners = Counter(row[1] for row in rows if row[-1] == CLEAR)
    contested = [(env, pairs) for env, pairs in leads if pairs]
    clear = [(env, pairs) for env, pairs in contested if _status(pairs) == CLEAR]
    sentences = []
    if contested:
        env, (lead, *_) = max(clear or contested, key=lambda each: each[1][0].difference)
        sentences.append(
            f"The widest {'clear ' * bool(clear)}lead is at {env.title}, where {lead.first.short} is ahead of "
            f"{lead.second.short} by {_lead_text(lead, comparisons)}."
        )
    if statuses[UNSURE]:
        where = "every environment" if statuses[UNSURE] == len(rows) else f"{statuses[UNSURE]:,} {of_all}"
        sentences.append(f"In {where} the lead may be chance.")
    if statuses[TOO_FEW]:
        sentences.append(f"It takes {ENOUGH_SEEDS} seeds of each setting to tell a lead from chance.")
    if not winners:
        few = statuses[TOO_FEW] and not statuses[UNSURE]
        headline = "Too few seeds to tell which setting is best" if few else "No setting is clearly best"
        return Finding(headline, " ".join(sentences), False, table)
    (name, count), *others = winners.most_common(MOST_NAMED)
    parts = [f"{name} is best in {count:,} {of_all}", *(f"{name} in {count:,}" for name, count in others)]
    if rest := len(clear) - sum(count for _, count in winners.most_common(MOST_NAMED)):
        parts.append(f"others in {rest:,}")
    return Finding(", ".join(parts), " ".join(sentences), True, table)


def _lead_text(lead: Pair, comparisons: Comparisons) -> str:
    difference, interval = lead.texts()
    details = ", ".join(filter(None, [interval, comparisons.correction]))
    return difference if lead.margin is None else f"{difference} (95% interval {details})"


def _status(leads: Sequence[Pair]) -> str:
    verdicts = {pair.verdict for pair in leads}
    return ALONE if not leads else CLEAR if verdicts == {BETTER} else UNSURE if UNSURE in verdicts else TOO_FEW


def _score(setting: Setting) -> tuple[str, str]:
    score, low, high = (setting.summary[key] for key in ("iqm", "low", "high"))
    form = f".{decimals(score, setting.summary['optimal_return'])}f"
    return format(score, form), "-" if low is None else f"{low:{form}} to {high:{form}}"
