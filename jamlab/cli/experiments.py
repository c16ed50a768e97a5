"""The commands that take an experiment."""

import shlex
import sys
from collections import Counter
from collections.abc import Mapping
from typing import Annotated, Any

import typer

from jamlab.cli.common import (
    DEFAULT_OUT,
    AddressOption,
    JsonOption,
    OutOption,
    SetOption,
    print_json,
    print_table,
    quiet_stdout,
    say,
    say_run,
)
from jamlab.errors import RunError

ExperimentArgument = Annotated[str, typer.Argument(metavar="EXPERIMENT", help="A YAML file or a shipped name.")]
SameCodeOption = Annotated[
    bool, typer.Option("--same-code", help="Carry on although your code has changed: its results are the same.")
]


def train(
    experiment: ExperimentArgument,
    seed: Annotated[int | None, typer.Option(help="By default the experiment's first seed.")] = None,
    overrides: SetOption = None,
    same_code: SameCodeOption = False,
    out: OutOption = DEFAULT_OUT,
    as_json: JsonOption = False,
) -> None:
    """Run one trial."""
    from jamlab import experiments

    with quiet_stdout(as_json):
        result = experiments.train(experiment, overrides, seed=seed, out=out, same_code=same_code)
    shown = {key: value for key, value in result.items() if isinstance(value, int | float | str) and value is not False}
    print_table(["", "value"], [[key.replace("_", " "), _number(value)] for key, value in shown.items()], as_json)
    say_run(result["mlflow_run_id"], as_json)
    _close(result, as_json)


def sweep(
    experiment: ExperimentArgument,
    address: AddressOption = None,
    overrides: SetOption = None,
    same_code: SameCodeOption = False,
    out: OutOption = DEFAULT_OUT,
    as_json: JsonOption = False,
) -> None:
    """Run every setting and seed on Ray Tune. The same command resumes."""
    from jamlab import experiments

    with quiet_stdout(as_json):
        result = experiments.sweep(experiment, overrides, out=out, address=address, same_code=same_code)
    from jamlab.experiments.reporting.table import closing_table
    from jamlab.tracking.connection import server_url

    headings, rows, notes = closing_table(result["groups"], result["labels"])
    ways = Counter(trial["loss_way"] for trial in result["trials"] if trial.get("loss_way"))
    for way, count in ways.items():
        notes.append(f"In {count} of {len(result['trials'])} trials the loss ran {way}.")
    if result.get("winner"):
        say("Finalists, on fresh seeds:", as_json)
        notes.append(f"Winner: {result['winner']}")
    print_table(headings, rows, as_json)
    where = "" if out == DEFAULT_OUT else f" --out {shlex.quote(str(out))}"
    ui = server_url(result["mlflow_run_id"]) or f"jamlab ui{where}"
    for line in (*notes, "", result["finding"], f"Report: {result['report']}", f"Compare runs: {ui}"):
        say(line, as_json)
    _close(result, as_json)
    if failed := [trial for trial in result["trials"] if trial["status"] == "failed"]:
        raise RunError(
            f"{len(failed)} of {len(result['trials'])} trials failed. "
            f"The first: {failed[0]['error']} ({failed[0]['checkpoint']})"
        )


def solve(experiment: ExperimentArgument, overrides: SetOption = None, as_json: JsonOption = False) -> None:
    """Show the exact optimum and the baseline policies."""
    from jamlab import experiments
    from jamlab.experiments.spec.labels import label

    with quiet_stdout(as_json):
        result = experiments.solve(experiment, overrides)
    columns = [
        {"optimum": _number(case["optimal_return"]) + " (upper bound)" * case["optimum_is_upper_bound"]}
        | {name.replace("_", " "): _number(value) for name, value in (case["baselines"] | case["facts"]).items()}
        | {
            f"{name}, worst case": _number(scores["worst_case_return"])
            for name, scores in case["baseline_scores"].items()
            if "worst_case_return" in scores
        }
        for case in result["cases"]
    ]
    names = dict.fromkeys(name for column in columns for name in column)
    headings = ["", *(label(case["params"]) or "value" for case in result["cases"])]
    print_table(headings, [[name, *(column.get(name, "-") for column in columns)] for name in names], as_json)
    _close(result, as_json)


def list_shipped(as_json: JsonOption = False) -> None:
    """List the shipped experiments, and the algorithms."""
    from jamlab.algorithms.catalog import ALGORITHMS
    from jamlab.experiments.spec.shipped import shipped_experiments
    from jamlab.yaml_input import read_yaml

    paths = shipped_experiments()
    entries = [
        {"name": name, "description": read_yaml(path)["description"], "path": path} for name, path in paths.items()
    ]
    algorithms = [{"name": name, "description": entry.summary} for name, entry in ALGORITHMS.items()]
    for title, listed in (("Experiments", entries), ("\nAlgorithms", algorithms)):
        say(title, as_json)
        for entry in listed:
            say(f"  {entry['name']:{max(map(len, paths))}}  {entry['description']}", as_json)
    say(f"\nTo start your own experiment, copy one from {entries[0]['path'].parent}", as_json)
    _close({"experiments": entries, "algorithms": algorithms}, as_json)


def _number(value: Any) -> str:
    return "-" if value is None else f"{value:.4f}" if isinstance(value, float) else str(value)


def _close(result: Mapping[str, Any], as_json: bool) -> None:
    for warning in result.get("warnings", ()):
        print(f"warning: {warning}", file=sys.stderr)
    if as_json:
        print_json(result)
