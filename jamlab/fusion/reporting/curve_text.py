"""A result's answers in words and table rows, for the terminal and the report alike."""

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
    median, first, last = (_rounded(value, max(high - low, finest)) for value in (estimate["median"], low, high))
    return f"{median} [{first}, {last}]"


def level(summary: Summary, value: float | None) -> str:
    """A level that was worked out, with its unit."""
    tabulated = summary["curve"]["sir"]
    spread = min(summary["inflection"]["high"] - summary["inflection"]["low"], tabulated[-1] - tabulated[0])
    return "none" if value is None else _rounded(value, spread) + _unit(summary)


def aim(needed: Mapping[str, Any]) -> str:
    return f"{100 * needed['rate']:g}% success, with probability {100 * needed['confidence']:g}%"


def steepness(beta: Interval, direction: str) -> Interval:
    """The paper's β is negative where success rises. This is positive whichever way the curve runs."""
    if direction == "falling":
        return beta
    return {"mean": -beta["mean"], "median": -beta["median"], "low": -beta["high"], "high": -beta["low"]}


def answer_lines(summary: Summary) -> Iterator[tuple[str, str]]:
    yield "Steepest point", interval(summary["inflection"]) + _unit(summary)
    change = "rises" if summary["direction"] == "rising" else "falls"
    slope = interval(steepness(summary["beta"], summary["direction"]))
    per_unit = Axis(summary["unit"], summary["settings"]["log"]).per_unit
    yield "Steepness", f"success {change} by {slope} {summary['settings']['link']}s {per_unit}"
    for name, bound in (("Floor", summary["floor"]), ("Ceiling", summary["ceiling"])):
        if bound["low"] < bound["high"] and bound["high"] > 0.01 and bound["low"] < 0.99:
            yield name, interval(bound, _FINEST_RATE)
    if (groups := summary["groups"]) and groups["column"]:
        size = f"a factor of {interval(groups['shift_sd'])}" if groups["shift_sd"] else ""
        if groups["shift_sd"] and not summary["settings"]["log"]:
            size = interval(groups["shift_sd"]) + _unit(summary)
        shift = f"; each shifts the curve with a standard deviation of {size}" if size else ""
        yield (
            "Groups",
            f"{groups['count']:,} by '{groups['column']}'{shift}. The answers are for all groups, untried too",
        )
    for needed in summary["required_levels"]:
        yield f"Level for {aim(needed)}", _level_needed(summary, needed)
    for rate in summary["rates"]:
        chance = f"at least {rate['rate']:g} with probability {percent(rate['probability_of_meeting'])}"
        yield f"Success rate at {rate['sir']:g}{_unit(summary)}", f"{interval(rate, _FINEST_RATE)}; {chance}"
    if summary["borrowed_trials"]:
        own = f"'{summary['reference']}', which has {summary['stages'][-1]['trials']:,}"
        yield (
            "Borrowed",
            f"the other stages are worth {_about(summary['borrowed_trials'])} more trials of {own}",
        )
    if not summary["verdicts"]:
        yield "Next trials", _next_trials(summary)


def method_table(summary: Summary) -> TextTable:
    rows = [
        [
            name if each["passed"] else f"{name} (not converged)",
            interval(each["inflection"]) + _unit(summary),
            interval(steepness(each["beta"], summary["direction"])),
            "-" if each["required_level"] is None else level(summary, each["required_level"]),
            "-" if each["borrowed_trials"] is None else _about(each["borrowed_trials"]),
        ]
        for name, each in summary["comparison"].items()
    ]
    return ["Method", "Steepest point", "Steepness", "Level needed", "Trials borrowed"], rows


def stage_table(summary: Summary) -> TextTable:
    rows, log = [], summary["settings"]["log"]
    for stage in summary["stages"]:
        offsets = ["reference", "reference"]
        if bias := stage["bias"]:
            offsets = [interval(bias["shift"]) + ("" if log else _unit(summary)), interval(bias["steepness_ratio"])]
        rows.append([stage["name"], f"{stage['trials']:,}", f"{stage['levels']:,}", f"{stage['weight']:g}", *offsets])
    return [
        "Stage",
        "Trials",
        "Levels",
        "Weight",
        "Ratio of levels" if log else "Shift in level",
        "Steepness ratio",
    ], rows


def diagnostics_line(summary: Summary) -> str:
    found = summary["diagnostics"]
    r_hat = "infinite" if found["r_hat"] is None else f"{found['r_hat']:.3f}"
    outcome = "passed" if found["passed"] else "FAILED, do not use this result"
    return f"{outcome} (R-hat {r_hat}, {found['ess']:,.0f} effective of {found['draws']:,} draws)"


def headline(summary: Summary) -> str:
    curve = f"curve of {_subject(summary)}"
    return f"Estimated {curve}, by the {summary['method']} method: medians with 90% intervals"


def no_curve(summary: Summary) -> str:
    own = summary["stages"][-1]
    counts = f"{own['successes']:,} of the {own['trials']:,} trials of {_subject(summary)} succeeded"
    advice = "" if summary["verdicts"] else " With --require, that level gets a verdict."
    return f"{counts}. All are at one level, so there is no curve.{advice}"


def short_summary(summary: Summary) -> str:
    """The verdicts, and then the estimates."""
    label = f"Verdict for '{summary['condition']}'" if summary["condition"] else "Verdict"
    blocks = [f"{label}: {title(each).upper()}. {each['text']}" for each in summary["verdicts"]]
    if not summary["curve"]:
        return "\n\n".join([*blocks, no_curve(summary)])
    lines = [headline(summary), *(f"  {name}: {value}" for name, value in answer_lines(summary))]
    lines.append(f"  Diagnostics: {diagnostics_line(summary)}")
    return "\n\n".join([*blocks, "\n".join(lines)])


def _subject(summary: Summary) -> str:
    kind = "the simulated stage" if summary["stages"][-1]["simulated"] else "stage"
    under = f" for {', '.join(summary['settings']['by'])} '{summary['condition']}'" if summary["condition"] else ""
    return f"{kind} '{summary['reference']}'{under}"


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
    return (
        f"unknown, as the curve may level off lower; if it does not, {level(summary, needed['sir_if_reached'])} {side}"
    )


def _next_trials(summary: Summary) -> str:
    planned = summary["next_trials"]
    best, low, high = (level(summary, planned[key]) for key in ("sir", "low", "high"))
    benefit = f"{planned['trials']} there would cut the needed level's variance by {planned['variance_removed']:.0%}"
    return f"near {best} ({low} to {high}); {benefit}"


def _about(count: float) -> str:
    return f"about {float(f'{count:.2g}'):,.0f}" if count else "0"


def _unit(summary: Summary) -> str:
    return f" {summary['unit']}" if summary["unit"] else ""


def _rounded(value: float, spread: float) -> str:
    """To about a hundredth of `spread`."""
    if not spread > 0 or not 1e-6 < max(abs(value), spread) < 1e9:
        return f"{value:.4g}"
    return f"{value:z.{min(max(1 - math.floor(math.log10(spread / 5)), 0), 9)}f}"
