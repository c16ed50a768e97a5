"""A result's answers in words and table rows, for the terminal and the report alike.

Everything here reads the `Summary` alone, so the words cannot differ from the JSON. An estimate is rounded by its own
uncertainty.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from jamlab.fusion.axis import Axis
from jamlab.fusion.curves import Interval
from jamlab.fusion.decision.verdict_text import percent, title
from jamlab.fusion.reporting.summary import Summary

_FINEST_RATE = 0.005
TextTable = tuple[list[str], list[list[str]]]


def interval(estimate: Interval, finest: float = 0.0) -> str:
    """The median and its interval, with enough digits to tell them apart."""
    low, high = estimate["low"], estimate["high"]
    spread = max(high - low, finest)
    return f"{_rounded(estimate['median'], spread)} [{_rounded(low, spread)}, {_rounded(high, spread)}]"


def level(summary: Summary, value: float | None) -> str:
    """A level that was worked out, with its unit."""
    tabulated = summary["curve"]["sir"]
    spread = min(summary["inflection"]["high"] - summary["inflection"]["low"], tabulated[-1] - tabulated[0])
    return "none" if value is None else _rounded(value, spread) + _unit(summary)


def aim(needed: Mapping[str, Any]) -> str:
    """The rate and the confidence that a needed level is for."""
    return f"{100 * needed['rate']:g}% success, with probability {100 * needed['confidence']:g}%"


def steepness(beta: Interval, direction: str) -> Interval:
    """The paper's β is negative where success rises. This is positive whichever way the curve runs."""
    if direction == "falling":
        return beta
    return {"mean": -beta["mean"], "median": -beta["median"], "low": -beta["high"], "high": -beta["low"]}


def answer_lines(summary: Summary) -> Iterator[tuple[str, str]]:
    """Each question that the curve answers, and its answer."""
    yield "Steepest point", interval(summary["inflection"]) + _unit(summary)
    change = "rises" if summary["direction"] == "rising" else "falls"
    slope = interval(steepness(summary["beta"], summary["direction"]))
    per_unit = Axis(summary["unit"], summary["settings"]["log"]).per_unit
    yield "Steepness", f"success {change} by {slope} {summary['settings']['link']}s {per_unit}"
    for name, bound in (("Floor", summary["floor"]), ("Ceiling", summary["ceiling"])):
        estimated = bound["low"] < bound["high"]
        may_leave_a_gap = bound["high"] > 0.01 and bound["low"] < 0.99
        if estimated and may_leave_a_gap:
            yield name, interval(bound, _FINEST_RATE)
    groups = summary["groups"]
    if groups and groups["column"]:
        yield "Groups", _groups(summary, groups)
    for needed in summary["required_levels"]:
        yield f"Level for {aim(needed)}", _level_needed(summary, needed)
    for rate in summary["rates"]:
        chance = f"at least {rate['rate']:g} with probability {percent(rate['probability_of_meeting'])}"
        yield f"Success rate at {rate['sir']:g}{_unit(summary)}", f"{interval(rate, _FINEST_RATE)}; {chance}"
    if summary["borrowed_trials"]:
        reference = f"'{summary['reference']}', which has {summary['stages'][-1]['trials']:,}"
        borrowed = _about(summary["borrowed_trials"])
        yield "Borrowed", f"the other stages are worth {borrowed} more trials of {reference}"
    if not summary["verdicts"]:
        yield "Next trials", _next_trials(summary)


def method_table(summary: Summary) -> TextTable:
    """The chosen method beside the others."""
    rows = []
    for name, fit in summary["comparison"].items():
        method = name if fit["passed"] else f"{name} (not converged)"
        inflection = interval(fit["inflection"]) + _unit(summary)
        slope = interval(steepness(fit["beta"], summary["direction"]))
        needed = "-" if fit["required_level"] is None else level(summary, fit["required_level"])
        borrowed = "-" if fit["borrowed_trials"] is None else _about(fit["borrowed_trials"])
        rows.append([method, inflection, slope, needed, borrowed])
    return ["Method", "Steepest point", "Steepness", "Level needed", "Trials borrowed"], rows


def stage_table(summary: Summary) -> TextTable:
    """Each stage's size, and its bias against the reference."""
    log = summary["settings"]["log"]
    shift_heading = "Ratio of levels" if log else "Shift in level"
    shift_unit = "" if log else _unit(summary)
    rows = []
    for stage in summary["stages"]:
        row = [stage["name"], f"{stage['trials']:,}", f"{stage['levels']:,}", f"{stage['weight']:g}"]
        bias = stage["bias"]
        if bias:
            row += [interval(bias["shift"]) + shift_unit, interval(bias["steepness_ratio"])]
        else:
            row += ["reference", "reference"]
        rows.append(row)
    return ["Stage", "Trials", "Levels", "Weight", shift_heading, "Steepness ratio"], rows


def diagnostics_line(summary: Summary) -> str:
    """Whether the sampling can be trusted, with the figures."""
    checks = summary["diagnostics"]
    r_hat = "infinite" if checks["r_hat"] is None else f"{checks['r_hat']:.3f}"
    outcome = "passed" if checks["passed"] else "FAILED, do not use this result"
    return f"{outcome} (R-hat {r_hat}, {checks['ess']:,.0f} effective of {checks['draws']:,} draws)"


def headline(summary: Summary) -> str:
    """What the estimates are of."""
    return f"Estimated curve of {_subject(summary)}, by the {summary['method']} method: medians with 90% intervals"


def no_curve(summary: Summary) -> str:
    """What stands in place of the estimates if all trials are at one level."""
    reference = summary["stages"][-1]
    counts = f"{reference['successes']:,} of the {reference['trials']:,} trials of {_subject(summary)} succeeded"
    advice = "" if summary["verdicts"] else " With --require, that level gets a verdict."
    return f"{counts}. All are at one level, so there is no curve.{advice}"


def short_summary(summary: Summary) -> str:
    """The verdicts, and then the estimates."""
    label = f"Verdict for '{summary['condition']}'" if summary["condition"] else "Verdict"
    blocks = [f"{label}: {title(verdict).upper()}. {verdict['text']}" for verdict in summary["verdicts"]]
    if not summary["curve"]:
        return "\n\n".join([*blocks, no_curve(summary)])
    lines = [headline(summary), *(f"  {name}: {value}" for name, value in answer_lines(summary))]
    lines.append(f"  Diagnostics: {diagnostics_line(summary)}")
    return "\n\n".join([*blocks, "\n".join(lines)])


def _subject(summary: Summary) -> str:
    kind = "the simulated stage" if summary["stages"][-1]["simulated"] else "stage"
    under = f" for {', '.join(summary['settings']['by'])} '{summary['condition']}'" if summary["condition"] else ""
    return f"{kind} '{summary['reference']}'{under}"


def _groups(summary: Summary, groups: Mapping[str, Any]) -> str:
    text = f"{groups['count']:,} by '{groups['column']}'"
    if groups["shift_sd"]:
        size = interval(groups["shift_sd"])
        size = f"a factor of {size}" if summary["settings"]["log"] else size + _unit(summary)
        text += f"; each shifts the curve with a standard deviation of {size}"
    return f"{text}. The answers are for all groups, untried too"


def _level_needed(summary: Summary, needed: Mapping[str, Any]) -> str:
    side = "or more" if summary["direction"] == "rising" else "or less"
    if needed["sir"] is not None:
        return f"{level(summary, needed['sir'])} {side}"
    if summary["floor"]["median"] > needed["rate"]:
        return "any: the curve starts above that rate"
    if summary["ceiling"]["median"] <= needed["rate"]:
        return "none: the curve probably levels off below that rate"
    if needed["sir_if_reached"] is None:
        return "none: the trend is too uncertain"
    if_reached = level(summary, needed["sir_if_reached"])
    return f"unknown, as the curve may level off lower; if it does not, {if_reached} {side}"


def _next_trials(summary: Summary) -> str:
    planned = summary["next_trials"]
    best, low, high = (level(summary, planned[key]) for key in ("sir", "low", "high"))
    benefit = f"{planned['trials']} there would cut the needed level's variance by {planned['variance_removed']:.0%}"
    return f"near {best} ({low} to {high}); {benefit}"


def _about(count: float) -> str:
    if not count:
        return "0"
    two_digits = float(f"{count:.2g}")
    return f"about {two_digits:,.0f}"


def _unit(summary: Summary) -> str:
    return f" {summary['unit']}" if summary["unit"] else ""


def _rounded(value: float, spread: float) -> str:
    """To about a hundredth of `spread`."""
    if not spread > 0 or not 1e-6 < max(abs(value), spread) < 1e9:
        return f"{value:.4g}"
    decimals = 1 - math.floor(math.log10(spread / 5))
    decimals = min(max(decimals, 0), 9)
    return f"{value:z.{decimals}f}"
