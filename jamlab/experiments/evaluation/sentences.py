"""What `evaluate` and `compare` found, in words and table rows, for the terminal and the report alike."""

from collections.abc import Mapping
from typing import Any

from jamlab.envs.evaluator import WORST_CASE_SCORES
from jamlab.experiments.reporting.table import condition_cell
from jamlab.settings import value_text

Result = Mapping[str, Any]
Row = dict[str, Any]


def condition_name(condition: Result) -> str:
    return f"{condition['key']}={value_text(condition['value'])}"


def after_change_keys(result: Result) -> list[str]:
    """The scores of later phases that an evaluation, or any of its conditions, has."""
    keys = (key for each in (result, *result["conditions"]) for key in each)
    return list(dict.fromkeys(key for key in keys if "return_from_mission_" in key))


def score_rows(result: Result) -> list[Row]:
    scores = {key.replace("_", " "): value for key, value in result.items() if isinstance(value, float)}
    scores = {key: value for key, value in scores.items() if key not in ("regret", "last missions")}
    if result["optimum_is_upper_bound"]:
        scores["optimal return (upper bound)"] = scores.pop("optimal return")
    scores |= {f"baseline {name}": value for name, value in result["baselines"].items()}
    return [{"score": name, "value": value} for name, value in scores.items()]


def condition_rows(result: Result) -> list[Row]:
    shown = [key for key in ("return", "success", "optimal_return", *WORST_CASE_SCORES) if result.get(key) is not None]
    return [
        {"condition": condition_name(each)}
        | {key.replace("_", " "): each.get(key) for key in shown}
        | {key.replace("_", " "): each.get(key, "-") for key in after_change_keys(result)}
        | {name: each["baselines"].get(name, "-") for name in result["baselines"]}
        for each in result["conditions"]
    ]


def mission_row(condition: str, policy: str, flown: Result) -> Row:
    row = {"condition": condition, "policy": policy, "last 10 missions": flown["last_missions"]}
    if not flown["yardstick"]:
        return row | dict.fromkeys(["yardstick", "regret", "missions to recover"], "-")
    return row | {
        "yardstick": f"{flown['yardstick_missions'][-1]:.2f} ({flown['yardstick']})",
        "regret": flown["regret"],
        "missions to recover": "not recovered" if flown["time_to_recover"] is None else flown["time_to_recover"],
    }


def by_condition(result: Result) -> dict[str, dict[str, Result]]:
    """The scores of a whole sweep, by condition and setting."""
    found: dict[str, dict[str, Result]] = {}
    for group in result["groups"]:
        for name, scores in group["evaluations"].items():
            found.setdefault(name, {})[group["setting"]] = scores
    return found


def sweep_rows(result: Result) -> list[Row]:
    rows = []
    for name in by_condition(result):
        for group in (group for group in result["groups"] if name in group["evaluations"]):
            scores, left_out = group["evaluations"][name], group["unfinished"]
            row = {"condition": name, "policy": group["setting"]}
            row |= mission_row(name, group["setting"], scores) if "missions" in scores else {}
            row["last 10 missions" if "missions" in scores else "IQM (95% interval)"] = condition_cell(scores)
            seeds = f"{group['seeds']}" + f" ({left_out} unfinished, left out)" * bool(left_out)
            rows.append(row | {"yardstick": scores["yardstick"] or "-", "seeds": seeds})
    return rows


def comparison_lines(result: Result) -> list[str]:
    """Each policy's level, the gain, and perhaps advice."""
    lines = [
        f"The {role}, {result[role]['policy']}, succeeds {100 * result['rate']:g}% of the time at: "
        + _decibels(**result[role]["level_db"])
        for role in ("candidate", "reference")
    ]
    lines.append(f"Gain of the candidate: {_decibels(**result['gain_db'])}")
    if None in result["gain_db"].values():
        lines.append("A curve may cross that rate outside the levels tried; widen --levels or choose another --rate.")
    return lines


def _decibels(median: float | None, low: float | None, high: float | None) -> str:
    if low is not None and high is not None:
        interval = f"90% interval {low:.1f} to {high:.1f}"
    elif low is not None or high is not None:
        interval = f"at {'most' if low is None else 'least'} {high if low is None else low:.1f} dB with 95% probability"
    else:
        interval = "not bounded by these levels"
    return interval if median is None else f"{median:.1f} dB ({interval})"
