"""What `evaluate` and `compare` found, in words and table rows, for the terminal and the report alike.

Each function takes the dictionary that the command returns. A row maps its columns' headings to its cells. Numbers
stay numbers, since the terminal and the page round them differently.
"""

from collections.abc import Mapping
from typing import Any

from jamlab.envs.evaluator import WORST_CASE_SCORES
from jamlab.experiments.evaluation.missions import LAST_MISSIONS, Flown
from jamlab.experiments.reporting.table import condition_cell
from jamlab.settings import value_text

ROLES = ("candidate", "reference")  # of the two policies in a comparison
_LAST_MISSIONS_HEADING = f"last {LAST_MISSIONS} missions"

Result = Mapping[str, Any]
Row = dict[str, Any]


# One policy


def is_number(value: object) -> bool:
    """Whether a condition's value has a place on a numeric axis."""
    return isinstance(value, int | float) and not isinstance(value, bool)


def condition_name(condition: Result) -> str:
    """Such as `env.noise=1.5`."""
    return f"{condition['key']}={value_text(condition['value'])}"


def after_change_keys(result: Result) -> list[str]:
    """The scores of later phases that an evaluation, or any of its conditions, has."""
    keys = []
    for scores in (result, *result["conditions"]):
        keys += [key for key in scores if "return_from_mission_" in key]
    return list(dict.fromkeys(keys))


def score_rows(result: Result) -> list[Row]:
    """A row for each score and each baseline. The scores of missions have a table of their own."""
    scores = {
        _heading(key): value
        for key, value in result.items()
        if isinstance(value, float) and key not in ("regret", "last_missions")
    }
    if result["optimum_is_upper_bound"]:
        scores["optimal return (upper bound)"] = scores.pop("optimal return")
    scores |= {f"baseline {name}": value for name, value in result["baselines"].items()}
    return [{"score": name, "value": value} for name, value in scores.items()]


def condition_rows(result: Result) -> list[Row]:
    """A row for each of the other conditions."""
    shown = [key for key in ("return", "success", "optimal_return", *WORST_CASE_SCORES) if result.get(key) is not None]
    after_changes = after_change_keys(result)
    rows = []
    for condition in result["conditions"]:
        row: Row = {"condition": condition_name(condition)}
        row |= {_heading(key): condition.get(key) for key in shown}
        row |= {_heading(key): condition.get(key, "-") for key in after_changes}
        row |= {name: condition["baselines"].get(name, "-") for name in result["baselines"]}
        rows.append(row)
    return rows


def mission_curves(result: Result) -> Flown:
    """An evaluation's runs of missions, by condition and policy. The environment as it was set has no name."""
    conditions = {"": result} | {condition_name(condition): condition for condition in result["conditions"]}
    return {name: {result["policy"]: scores, **scores["mission_baselines"]} for name, scores in conditions.items()}


def mission_rows(flown: Flown) -> list[Row]:
    """A row for each condition and policy."""
    rows = []
    for condition, summaries in flown.items():
        rows += [_mission_row(condition, policy, summary) for policy, summary in summaries.items()]
    return rows


def _mission_row(condition: str, policy: str, summary: Result) -> Row:
    row = {"condition": condition, "policy": policy, _LAST_MISSIONS_HEADING: summary["last_missions"]}
    if not summary["yardstick"]:
        return row | {"yardstick": "-", "regret": "-", "missions to recover": "-"}
    recovery = summary["time_to_recover"]
    return row | {
        "yardstick": f"{summary['yardstick_missions'][-1]:.2f} ({summary['yardstick']})",
        "regret": summary["regret"],
        "missions to recover": "not recovered" if recovery is None else recovery,
    }


def _heading(key: str) -> str:
    return key.replace("_", " ")


# A whole sweep


def by_condition(result: Result) -> dict[str, dict[str, Result]]:
    """The scores of a whole sweep, by condition and setting."""
    conditions: dict[str, dict[str, Result]] = {}
    for group in result["groups"]:
        for condition, scores in group["evaluations"].items():
            conditions.setdefault(condition, {})[group["setting"]] = scores
    return conditions


def has_missions(result: Result) -> bool:
    """Whether a whole sweep was scored by runs of missions. Either all of it was, or none."""
    return any("missions" in scores for scores in result["groups"][0]["evaluations"].values())


def sweep_rows(result: Result) -> list[Row]:
    """A row for each condition and setting."""
    rows = []
    for condition in by_condition(result):
        rows += [_sweep_row(condition, group) for group in result["groups"] if condition in group["evaluations"]]
    return rows


def _sweep_row(condition: str, group: Result) -> Row:
    scores = group["evaluations"][condition]
    if "missions" in scores:
        row = _mission_row(condition, group["setting"], scores)
        row[_LAST_MISSIONS_HEADING] = condition_cell(scores)
    else:
        row = {"condition": condition, "policy": group["setting"], "IQM (95% interval)": condition_cell(scores)}
    row["yardstick"] = scores["yardstick"] or "-"  # its return is in the score's cell
    row["seeds"] = str(group["seeds"])
    if group["unfinished"]:
        row["seeds"] += f" ({group['unfinished']} unfinished, left out)"
    return row


# Two policies


def comparison_lines(result: Result) -> list[str]:
    """Each policy's level, the gain, and perhaps advice."""
    lines = []
    for role in ROLES:
        policy = result[role]["policy"]
        level = _decibels(**result[role]["level_db"])
        lines.append(f"The {role}, {policy}, succeeds {100 * result['rate']:g}% of the time at: {level}")
    lines.append(f"Gain of the candidate: {_decibels(**result['gain_db'])}")
    if None in result["gain_db"].values():
        lines.append("A curve may cross that rate outside the levels tried; widen --levels or choose another --rate.")
    return lines


def _decibels(median: float | None, low: float | None, high: float | None) -> str:
    if low is not None and high is not None:
        interval = f"90% interval {low:.1f} to {high:.1f}"
    elif low is not None:
        interval = f"at least {low:.1f} dB with 95% probability"
    elif high is not None:
        interval = f"at most {high:.1f} dB with 95% probability"
    else:
        interval = "not bounded by these levels"
    return interval if median is None else f"{median:.1f} dB ({interval})"
