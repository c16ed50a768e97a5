"""A verdict in words. The terminal, the page, the JSON and MLflow all show this one text."""

import itertools
import math
from collections.abc import Iterator, Sequence

from jamlab.fusion.axis import Axis
from jamlab.fusion.decision.settings import Requirement
from jamlab.fusion.decision.verdict import BORROWED, DEMONSTRATED, NOT_MET, WITHHELD, Judge, Verdict


def worded_verdict(judge: Judge, requirement: Requirement) -> Verdict:
    """The verdict's facts, with its `text`."""
    verdict = judge.facts(requirement)
    where = " in simulation" if verdict["in_simulation"] else ""
    first, *rest = _sentences(judge, verdict, judge.placed(requirement))
    verdict["text"] = " ".join([f"{requirement_text(requirement, judge.axis)}{where}: {first}", *rest])
    return verdict


def title(verdict: Verdict) -> str:
    """The status, which is never shown for a simulation without saying so."""
    return f"{verdict['status']} in simulation" if verdict["in_simulation"] else verdict["status"]


def requirement_text(requirement: Requirement, axis: Axis) -> str:
    """The requirement as a phrase, without a full stop."""
    level, rate, confidence = requirement
    return f"At least {100 * rate:g}% success at {axis.text(level)}, with {100 * confidence:g}% confidence"


def percent(probability: float) -> str:
    """Rounded down, so that 94.99% never reads as 95%, nor a finite sample as certainty."""
    return f"{min(int(1000 * probability), 999) / 10:g}%"


def listed(items: Sequence[str]) -> str:
    """As in "a, b and c"."""
    return " and ".join(items) if len(items) < 3 else f"{', '.join(items[:-1])} and {items[-1]}"


def assuming(clauses: Sequence[str]) -> str:
    """The clauses, to follow the word "assumes"."""
    return listed([f"that {clause}" for clause in clauses])


def _sentences(judge: Judge, verdict: Verdict, required: Requirement) -> Iterator[str]:
    name = f"'{judge.reference.name}'"
    if judge.lacks_field_trials:
        yield f"there are no field trials, since {name} is a simulation."
        yield "`jamlab plan` finds those that it takes; --reference judges the simulation itself."
        return
    if verdict["status"] == WITHHELD:
        yield "the sampling diagnostics failed."
        return
    if judge.departure:
        yield f"{judge.departure}."
        yield "If these trials were fixed before the first was made, judge them with --require and without --plan."
        return
    if judge.settings.plan and judge.settings.plan.stages:
        yield from _by_stages(judge, verdict, required)
    else:
        yield from _by_test(judge, verdict, required)
    yield from _days(judge, verdict)
    yield from _assumed(judge, verdict)
    yield from _beside_the_curve(judge, verdict)
    yield from _what_would_do(judge, verdict)


def _by_stages(judge: Judge, verdict: Verdict, required: Requirement) -> Iterator[str]:
    result = judge.staged_result(required)
    if verdict["lower_bound"] is not None:
        yield f"the trials of '{judge.reference.name}' show a rate of at least {_bound(verdict)} there."
    yield f"{result.sentence}."
    if result.passed and verdict["status"] != DEMONSTRATED:
        yield "The plan took trials to be independent, and they do not pass the allowance for days."


def _by_test(judge: Judge, verdict: Verdict, required: Requirement) -> Iterator[str]:
    reference, axis = judge.reference, judge.axis
    name = f"'{reference.name}'"
    end = min(max(required.level, reference.levels[0]), reference.levels[-1])
    beyond = math.copysign(1, required.level - end) if end != required.level else 0
    if verdict["status"] == NOT_MET:
        yield f"the trials of {name} show that the rate there is lower. Their lower bound is {_bound(verdict)}."
    elif beyond in judge.assumption.ways:
        yield f"{name} was not tried beyond {axis.text(axis.shown(end))}, so its trials show no rate there."
    else:
        enough = ", which is enough" if judge.shows(required) else ", which is not enough"
        yield f"the trials of {name} show a rate of at least {_bound(verdict)} there{enough}."
    here = reference.levels == required.level
    if here.any():
        successes, trials = reference.successes[here][0], reference.trials[here][0]
        yield f"At that level, {successes:,.0f} of {trials:,.0f} trials succeeded."
    if judge.shows(required) and judge.refutes(required):
        yield "But those at easier levels show less, so the stated direction cannot be right."
    yield _tried_levels(judge, verdict)


def _bound(verdict: Verdict) -> str:
    """Rounded down, with at least the digits of the required rate."""
    digits = max(len(f"{100 * verdict['rate']:g}".partition(".")[2]), 1)
    steps = 10 ** (digits + 2)
    whole_steps = min(math.floor((verdict["lower_bound"] or 0) * steps + 1e-9), steps - 1)
    return f"{100 * whole_steps / steps:.{digits}f}%"


def _tried_levels(judge: Judge, verdict: Verdict) -> str:
    tried = [judge.axis.shown(level) for level in judge.listed_levels]
    which = "the levels tried"
    if len(tried) < judge.reference.levels.size:
        which = f"{len(tried)} levels, evenly spread among the {judge.reference.levels.size:,} tried"
    parts = []
    for passes, levels in itertools.groupby(tried, verdict["demonstrated_at"].__contains__):
        run = [f"{level:.6g}" for level in levels]
        if passes:
            parts += run if len(run) <= 3 else [f"all from {run[0]} to {run[-1]}"]
    demonstrated = f"{100 * verdict['rate']:g}% is demonstrated at"
    if not parts and judge.shows(judge.placed(Requirement(verdict["sir"], verdict["rate"], verdict["confidence"]))):
        return "No trial was made there, so this follows from other levels, none of which passes by itself."
    if not parts:
        return f"{demonstrated} none of {which}."
    return f"Of {which}, {demonstrated} {listed(parts)}{judge.axis.suffix}."


def _days(judge: Judge, verdict: Verdict) -> Iterator[str]:
    days = verdict["days"]
    if not days or not days["count"]:
        return
    column = judge.reference.rows and judge.reference.rows.group_column
    if days["count"] == 1:
        one = f"one '{column}'" if column else "one day"
        yield f"These trials share {one}, which says nothing of others (--ignore judges it alone)."
        return
    several = f"values of '{column}'" if column and column.casefold() not in ("day", "date") else "days"
    yield (
        f"It rests on {days['count']:,} {several}, which cannot rule out that {math.ceil(100 * days['bad_share'])}% "
        "of all are bad ones."
    )


def _assumed(judge: Judge, verdict: Verdict) -> Iterator[str]:
    assumption = judge.assumption
    yield f"It assumes {assuming(verdict['assumptions'])}."
    if assumption.is_steep:
        yield f"That steepness rules out a ceiling near {100 * verdict['rate']:g}%."
    elif assumption.source:
        yield f"No steepness is taken from '{assumption.source.name}', which does not clearly run one way."
    if verdict["objection"]:
        yield f"The trials of '{judge.reference.name}' speak against this assumption: {verdict['objection']}."


def _beside_the_curve(judge: Judge, verdict: Verdict) -> Iterator[str]:
    """Where the test and the fitted curve disagree: why, and which to sign."""
    if verdict["probability"] is None:
        return
    fitted = f"The fitted curve gives it a probability of {percent(verdict['probability'])}"
    curve_agrees = verdict["probability"] >= verdict["confidence"]
    if verdict["borrowed"] and verdict["status"] == DEMONSTRATED:
        yield f"{fitted}, and --accept-borrowed lets that count: you sign for the borrowed data, not for the test."
    elif verdict["status"] == BORROWED:
        yield f"{fitted} only with the other stages' help, so sign it as not demonstrated unless you accept their data."
    elif curve_agrees and verdict["status"] != DEMONSTRATED:
        yield f"{fitted} only by assuming a shape, which the test does not; sign the test's verdict."
    elif not curve_agrees and verdict["status"] == DEMONSTRATED:
        without = " and without the stated steepness" if judge.assumption.is_steep else ""
        yield (
            f"{fitted}, since it is an estimate from one shape for all levels, with a prior{without}; "
            "sign the test's verdict."
        )
    elif doubted := _doubted_levels(judge, verdict):
        yield (
            f"The fitted curve is less sure than the test at {judge.axis.text(doubted[0])}, since it is an estimate "
            "from one shape for all levels; sign the test's verdict."
        )


def _doubted_levels(judge: Judge, verdict: Verdict) -> list[float]:
    """Of the lowest and the highest level that the test passes, those that the fitted curve does not."""
    assert judge.fit is not None
    ends = verdict["demonstrated_at"][:1] + verdict["demonstrated_at"][-1:]
    rates = judge.fit.curves.rates(judge.axis.position(ends))
    chances = (rates >= verdict["rate"]).mean(axis=1)
    return [level for level, chance in zip(ends, chances, strict=True) if chance < verdict["confidence"]]


def _what_would_do(judge: Judge, verdict: Verdict) -> Iterator[str]:
    if point := verdict["tipping_point"]:
        options = f"--direction {point['direction']}"
        if point["steepness_share"]:
            condition = (
                f"the curve of '{judge.reference.name}' is at least {point['steepness_share']:g} as steep as that of "
                f"'{judge.stages[-2].name}'"
            )
            options += f" --steepness-share {point['steepness_share']:g}"
        elif point["least_steepness"]:
            condition = f"success falls by at least {point['least_steepness']:g} logits {judge.axis.per_unit}"
            condition += " towards harder levels"
            options += f" --least-steepness {point['least_steepness']:g}"
        else:
            condition = f"success never {'falls' if point['direction'] == 'rising' else 'rises'} as the level rises"
        yield f"It would be demonstrated if {condition} ({options})."
    trials, days = verdict["next_trials"]["trials"], verdict["next_trials"]["days"]
    if verdict["status"] == NOT_MET or judge.settings.plan or trials == 0:
        return
    if trials is None:
        yield "More trials are unlikely to demonstrate it."
        return
    over = f", over {days} new {'day' if days == 1 else 'days'}," if days else ""
    yield (
        f"Next trials: {trials:,} more at {judge.axis.text(verdict['sir'])}{over} would demonstrate it if none failed; "
        "`jamlab plan` allows for failures."
    )
