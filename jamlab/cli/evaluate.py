"""`jamlab evaluate`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from jamlab.cli.common import (
    DEFAULT_OUT,
    JsonOption,
    OutOption,
    SetOption,
    TrackOption,
    print_json,
    print_table,
    quiet_stdout,
    say,
    say_run,
)
from jamlab.errors import InputError

PolicyArgument = Annotated[str, Argument(help="A trial's folder, its policy.npz, or a baseline that `solve` lists.")]
EnvOfOption = Annotated[
    str | None,
    Option(metavar="SOURCE", help="For a baseline: the checkpoint or experiment whose environment it plays."),
]
TrustOption = Annotated[
    bool, Option("--trust", help="Open the policy of an imported algorithm: a pickle, which can run code.")
]
OverwriteOption = Annotated[bool, Option("--overwrite", help="Replace the file if it exists.")]


def evaluate(
    checkpoint: Annotated[
        str, Argument(help="A trial's folder, its policy.npz, a sweep's folder, or a baseline that `solve` lists.")
    ],
    overrides: SetOption = None,
    over: Annotated[
        list[str] | None, Option(metavar="KEY=A,B,C", help="Vary an environment key, and plot. Repeatable.")
    ] = None,
    robustness: Annotated[bool, Option("--robustness", help="Vary the environment's standard keys.")] = False,
    pool: Annotated[bool, Option("--pool", help="For a sweep: average over the values of each varied key.")] = False,
    missions: Annotated[
        int | None, Option(metavar="N", help="Fly N missions in a row: return by mission, regret, time to recover.")
    ] = None,
    runs: Annotated[int | None, Option(help="With --missions: how many runs are averaged.  [default: 32]")] = None,
    render: Annotated[Path | None, Option(metavar="FILE", help="Draw one episode to this file.")] = None,
    seed: Annotated[int, Option(help="Of the drawn episode.")] = 0,
    env_of: EnvOfOption = None,
    trusted: TrustOption = False,
    overwrite: OverwriteOption = False,
    track: TrackOption = True,
    out: OutOption = DEFAULT_OUT,
    as_json: JsonOption = False,
) -> None:
    """Score or draw a saved policy, also under conditions that it was not trained on."""
    from jamlab import experiments
    from jamlab.envs.worst_case import WORST_CASE_SCORES
    from jamlab.experiments.evaluation.scores import is_sweep, mission_curves
    from jamlab.experiments.spec.labels import value_text

    if is_sweep(checkpoint):
        if render or seed or env_of or overwrite:
            raise InputError("--render, --seed, --env-of and --overwrite are for one policy, not for a whole sweep")
        with quiet_stdout(as_json):
            scored = experiments.evaluate_sweep(
                checkpoint,
                overrides,
                over=over,
                robustness=robustness,
                pool=pool,
                missions=missions,
                runs=runs,
                trusted=trusted,
                out=out,
                track=track,
            )
        _print_sweep(scored, as_json)
        return
    if pool:
        raise InputError("--pool: is for a sweep's folder")
    with quiet_stdout(as_json):
        result = experiments.evaluate(
            checkpoint,
            overrides,
            over=over,
            robustness=robustness,
            missions=missions,
            runs=runs,
            render=render,
            seed=seed,
            env_of=env_of,
            trusted=trusted,
            overwrite=overwrite,
            out=out,
            track=track,
        )
    scores = {key.replace("_", " "): value for key, value in result.items() if isinstance(value, float)}
    scores = {key: value for key, value in scores.items() if key not in ("regret", "last missions")}
    if result["optimum_is_upper_bound"]:
        scores["optimal return (upper bound)"] = scores.pop("optimal return")
    scores |= {f"baseline {name}": value for name, value in result["baselines"].items()}
    _print_rows([{"": name, result["policy"]: value} for name, value in scores.items()], as_json)
    _print_rows(result["behaviour"], as_json)
    shown = [key for key in ("return", "success", "optimal_return", *WORST_CASE_SCORES) if result.get(key) is not None]
    conditions = [
        {"condition": f"{each['key']}={value_text(each['value'])}"}
        | {key.replace("_", " "): each.get(key) for key in shown}
        | {name: each["baselines"].get(name, "-") for name in result["baselines"]}
        for each in result["conditions"]
    ]
    _print_rows(conditions, as_json)
    if missions:
        curves = mission_curves(result).items()
        flown = [_run_row(title, name, each) for title, policies in curves for name, each in policies.items()]
        _print_rows(flown, as_json)
    for label, key in (("Picture", "render"), ("Plot", "plot")):
        if result.get(key):
            say(f"{label}: {result.get(key)}", as_json)
    say_run(result["mlflow_run_id"], as_json)
    if as_json:
        print_json(result)


def _print_sweep(result: Any, as_json: bool) -> None:
    from jamlab.experiments.reporting.table import TOO_FEW_SEEDS, condition_cell
    from jamlab.experiments.statistics import ENOUGH_SEEDS

    rows = []
    for name in dict.fromkeys(name for group in result["groups"] for name in group["evaluations"]):
        for group in (group for group in result["groups"] if name in group["evaluations"]):
            scores, left_out = group["evaluations"][name], group["unfinished"]
            row = (
                _run_row(name, group["setting"], scores)
                if "missions" in scores
                else {"condition": name, "policy": group["setting"]}
            )
            row["last 10 missions" if "missions" in scores else "IQM (95% interval)"] = condition_cell(scores)
            seeds = f"{group['seeds']}" + f" ({left_out} unfinished, left out)" * bool(left_out)
            rows.append(row | {"yardstick": scores["yardstick"] or "-", "seeds": seeds})
    _print_rows(rows, as_json)
    if any(group["seeds"] < ENOUGH_SEEDS for group in result["groups"]):
        say(TOO_FEW_SEEDS, as_json)
    say(f"Plot: {result['plot']}" if "plot" in result else f"Tables: {result['folder']}", as_json)
    say_run(result["mlflow_run_id"], as_json)
    if as_json:
        print_json(result)


def _run_row(condition: str, policy: str, flown: dict[str, Any]) -> dict[str, Any]:
    row = {"condition": condition, "policy": policy, "last 10 missions": flown["last_missions"]}
    if not flown["yardstick"]:
        return row | dict.fromkeys(["yardstick", "regret", "missions to recover"], "-")
    return row | {
        "yardstick": f"{flown['yardstick_missions'][-1]:.2f} ({flown['yardstick']})",
        "regret": flown["regret"],
        "missions to recover": "not recovered" if flown["time_to_recover"] is None else flown["time_to_recover"],
    }


def _print_rows(rows: list[dict[str, Any]], as_json: bool) -> None:
    if rows:
        cells = [[f"{cell:.3f}" if isinstance(cell, float) else cell for cell in row.values()] for row in rows]
        print_table(list(rows[0]), cells, as_json)
        say("", as_json)
