"""A result's answers in words and table rows, for the terminal and the report alike."""

import math
from typing import Any

from jamlab.fusion.decision.verdict import percent

Summary = dict[str, Any]
TextTable = tuple[list[str], list[list[str]]]


def interval(estimate: dict[str, float]) -> str:
    """The median and its interval, with enough digits to tell them apart."""
    low, high = estimate["low"], estimate["high"]
    median, first, last = (_rounded(value, high - low) for value in (estimate["median"], low, high))
    return f"{median} [{first}, {last}]"


def level(summary: Summary, value: float | None) -> str:
    spread = summary["inflection"]["high"] - summary["inflection"]["low"]
    return "none" if value is None else _rounded(value, spread)


def requirement(summary: Summary) -> str:
    required = summary["required_level"]
    return f"{100 * required['rate']:g}% success at {100 * required['confidence']:g}% confidence"


def answer_lines(summary: Summary) -> list[tuple[str, str]]:
    needed, planned = summary["required_level"], summary["next_trials"]
    side = "or more" if summary["direction"] == "rising" else "or less"
    lines = [
        ("Inflection", interval(summary["inflection"])),
        ("Growth rate (beta)", interval(summary["beta"])),
        (
            f"Level for {requirement(summary)}",
            "none: the trend is too uncertain" if needed["sir"] is None else f"{level(summary, needed['sir'])} {side}",
        ),
    ]
    for rate in summary["rates"]:
        chance = f"at least {needed['rate']:g} with probability {percent(rate['probability_of_meeting'])}"
        lines.append((f"Success rate at {rate['sir']:g}", f"{interval(rate)}; {chance}"))
    if len(summary["stages"]) > 1 and summary["borrowed_trials"] is not None:
        own = f"'{summary['reference']}', which has {summary['stages'][-1]['trials']:,}"
        lines.append(("Borrowed", f"worth {summary['borrowed_trials']:,.0f} trials of {own}"))
    best, low, high = (level(summary, planned[key]) for key in ("sir", "low", "high"))
    benefit = f"{planned['trials']} there would cut the needed level's variance by {planned['variance_removed']:.0%}"
    return [*lines, ("Next trials", f"near {best} ({low} to {high}); {benefit}")]


def method_table(summary: Summary) -> TextTable:
    rows = [
        [
            name if each["passed"] else f"{name} (not converged)",
            interval(each["inflection"]),
            interval(each["beta"]),
            level(summary, each["required_level"]),
            "-" if each["borrowed_trials"] is None else f"{each['borrowed_trials']:,.0f}",
        ]
        for name, each in summary["comparison"].items()
    ]
    return ["Method", "Inflection", "Growth rate", "Level needed", "Trials borrowed"], rows


def stage_table(summary: Summary) -> TextTable:
    rows = []
    for stage in summary["stages"]:
        bias = stage["bias"]
        offsets = [interval(bias["shift"]), interval(bias["steepness_ratio"])] if bias else ["reference", "reference"]
        rows.append([stage["name"], f"{stage['trials']:,}", f"{stage['levels']:,}", f"{stage['weight']:g}", *offsets])
    return ["Stage", "Trials", "Levels", "Weight", "Shift in level", "Steepness ratio"], rows


def diagnostics_line(summary: Summary) -> str:
    found = summary["diagnostics"]
    r_hat = "infinite" if found["r_hat"] is None else f"{found['r_hat']:.3f}"
    outcome = "passed" if found["passed"] else "FAILED, do not use this result"
    return f"{outcome} (R-hat {r_hat}, {found['ess']:,.0f} effective of {found['draws']:,} draws)"


def headline(summary: Summary) -> str:
    return f"Curve of stage '{summary['reference']}' by the {summary['method']} method: medians with 90% intervals"


def short_summary(summary: Summary) -> str:
    lines = [headline(summary), *(f"  {name}: {value}" for name, value in answer_lines(summary))]
    lines.append(f"  Diagnostics: {diagnostics_line(summary)}")
    if verdict := summary["verdict"]:
        lines.append(f"Verdict: {verdict['status'].upper()}. {verdict['text']}")
    return "\n".join(lines)


def _rounded(value: float, spread: float) -> str:
    """To about a hundredth of `spread`."""
    if not spread > 0 or not 1e-6 < max(abs(value), spread) < 1e9:
        return f"{value:.4g}"
    return f"{value:z.{min(max(1 - math.floor(math.log10(spread / 5)), 0), 9)}f}"
