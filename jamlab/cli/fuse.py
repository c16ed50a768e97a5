"""The commands that answer from trial results: `jamlab fuse`, `jamlab gain` and `jamlab plan`.

Each calls the function of its name in `jamlab.fusion`, which it imports late so that `--help` stays quick. It prints
the answer first, and only then writes the report and logs to MLflow.
"""

import shlex
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from typer import Argument, Exit, Option

from jamlab.cli import fusion_options as shared
from jamlab.cli.common import (
    DEFAULT_OUT,
    AddressOption,
    JsonOption,
    OutOption,
    TrackOption,
    print_json,
    print_table,
    say,
    say_run,
)
from jamlab.cli.fusion_options import RayOption, check_output, given, input_paths, with_options
from jamlab.errors import InputError, RunError

if TYPE_CHECKING:
    from jamlab.fusion import FusionResult, Plan

Result = TypeVar("Result", "FusionResult", "Plan")

NOT_DEMONSTRATED = 3  # the exit status under --check
_UNTRUSTED = "the sampling diagnostics failed, so this result must not be used"


@with_options(shared.REQUIREMENTS, shared.BORROWING, shared.CONDITIONS, shared.TABLES, shared.MODEL)
def fuse(
    files: Annotated[list[Path], Argument(help="CSV, TSV or xlsx files; 'example' is the shipped one.")],
    *,
    check: Annotated[bool, Option("--check", help="Exit 3 unless every requirement is demonstrated.")] = False,
    at: Annotated[list[float] | None, Option(metavar="LEVEL", help="Give the success rate here. Repeatable.")] = None,
    plan: Annotated[Path | None, Option(metavar="FILE", help="Judge by this plan.json, or by its folder's.")] = None,
    ray: RayOption = None,
    address: AddressOption = None,
    report: Annotated[bool, Option(help="Write the HTML report.")] = True,
    formats: Annotated[str, Option(metavar="A,B", help="Of its figures, besides SVG: pdf and png.")] = "",
    track: TrackOption = True,
    out: OutOption = DEFAULT_OUT,
    as_json: JsonOption = False,
    **options: Any,
) -> None:
    """Fuse success records from stages of unequal trust into a success curve, a verdict and a report."""
    from jamlab import fusion
    from jamlab.fusion.reporting.saved_results import figure_formats

    options = given(options | {"at": at})
    if check and "require" not in options and plan is None:
        raise InputError("--check needs a requirement to check; give --require LEVEL")
    check_output(out)
    checked_formats = figure_formats(formats.split(",") if formats else [], report)
    whole = fusion.fuse(input_paths(files), plan=plan, ray=ray, address=address, **options)
    results = _by_condition(whole)
    for result in results.values():
        _print_result(result, as_json)
    sys.stdout.flush()  # the answer need not wait for the report
    _warn(results)
    saved = fusion.save(whole, out, report=report, formats=checked_formats, track=track)
    for record in _saved_records(saved):
        say(f"Report: {record['report']}" if report else f"Results: {record['folder']}", as_json)
        say_run(record["mlflow_run_id"], as_json)
    if as_json:
        print_json(saved)
    if not all(result.trusted for result in results.values()):
        raise RunError(_UNTRUSTED)
    if check:
        for result in results.values():
            if any(verdict["status"] != "demonstrated" for verdict in result.verdicts):
                raise Exit(NOT_DEMONSTRATED)


@with_options(shared.CONDITIONS, shared.TABLES, shared.MODEL)
def gain(
    candidate: Annotated[Path, Argument(help="The success records of the system in question.")],
    baseline: Annotated[Path, Argument(help="Those of the system to compare it with.")],
    rate: Annotated[float, Option(help="The success rate at which the levels are compared.")] = 0.5,
    *,
    ray: RayOption = None,
    address: AddressOption = None,
    track: TrackOption = True,
    out: OutOption = DEFAULT_OUT,
    as_json: JsonOption = False,
    **options: Any,
) -> None:
    """Give how much harder a level one system tolerates than another, from the trials of each."""
    from jamlab import fusion
    from jamlab.fusion.gains import gain_text

    check_output(out)
    options = given(options)
    candidate_file, baseline_file = input_paths([candidate, baseline])
    new = _by_condition(fusion.fuse(candidate_file, ray=ray, address=address, rate=rate, **options))
    old = _by_condition(fusion.fuse(baseline_file, ray=ray, address=address, rate=rate, **options))
    unmatched = sorted(new.keys() ^ old.keys())
    if unmatched:
        raise InputError(f"only one of {candidate} and {baseline} has trials under '{unmatched[0]}'")
    gains = {condition: fusion.gain(new[condition], old[condition], rate) for condition in new}
    _warn(new, f"{candidate}: ")
    _warn(old, f"{baseline}: ")
    if not all(result.trusted for result in (*new.values(), *old.values())):
        raise RunError(_UNTRUSTED)
    for condition, found in gains.items():
        say(f"{condition}: {gain_text(found)}" if condition else gain_text(found), as_json)
    sys.stdout.flush()
    logged = {}
    for condition, found in gains.items():
        run_id = fusion.log_gain(found, new[condition], old[condition], out) if track else None
        logged[condition] = {**found, "mlflow_run_id": run_id}
        say_run(run_id, as_json)
    if as_json:
        print_json(logged.get("", {"conditions": logged}))


@with_options(shared.REQUIREMENTS, shared.CONDITIONS, shared.TABLES, shared.MODEL)
def plan(
    files: Annotated[list[Path] | None, Argument(help="A simulation, or the trials so far, as for `fuse`.")] = None,
    chance: Annotated[
        float | None, Option(help="Wanted, of demonstrating every requirement; 0.8 unless given.")
    ] = None,
    inflection: Annotated[float | None, Option(help="Of an assumed curve, which takes the fitted one's place.")] = None,
    steepness: Annotated[
        float | None, Option(help="Of that curve, in the link's units a level; negative if it falls.")
    ] = None,
    day_sd: Annotated[float | None, Option(help="The standard deviation of the shift from day to day.")] = None,
    days: Annotated[int | None, Option(help="The days available; the plan finds the trials a day.")] = None,
    trials_a_day: Annotated[int | None, Option(help="At each level; the plan finds the days. 10 unless given.")] = None,
    levels: Annotated[
        list[float] | None, Option("--level", help="A level that can be tried. Repeatable; by default any.")
    ] = None,
    stages: Annotated[int | None, Option(help="Plan so many stages, after each of which it may stop.")] = None,
    *,
    ray: RayOption = None,
    address: AddressOption = None,
    track: TrackOption = True,
    out: OutOption = DEFAULT_OUT,
    as_json: JsonOption = False,
    **options: Any,
) -> None:
    """Write a test order: the levels, trials, days and pass criterion that should demonstrate a requirement."""
    from jamlab import fusion

    options |= {"chance": chance, "inflection": inflection, "steepness": steepness, "day_sd": day_sd}
    options |= {"days": days, "trials_a_day": trials_a_day, "levels": levels, "stages": stages}
    check_output(out)
    result = fusion.plan(input_paths(files) if files else None, ray=ray, address=address, **given(options))
    say(str(result), as_json)
    sys.stdout.flush()
    _warn(_by_condition(result))
    saved = fusion.save_plan(result, out, track=track)
    for record in _saved_records(saved):
        judging = ["jamlab", "fuse", *(files or []), "field.csv", "--plan", Path(record["folder"], "plan.json")]
        say(f"Judge it: {shlex.join(map(str, judging))}\nReport: {record['report']}", as_json)
        say_run(record["mlflow_run_id"], as_json)
    if as_json:
        print_json(saved)


def _print_result(result: "FusionResult", as_json: bool) -> None:
    from jamlab.fusion.reporting.curve_text import method_table, stage_table

    say(f"{result}\n", as_json)
    if len(result.stages) > 1 and result.fits:
        summary = result.to_dict()
        for headings, rows in (method_table(summary), stage_table(summary)):
            print_table(headings, rows, as_json)
            say("", as_json)


def _by_condition(whole: Result | Mapping[str, Result]) -> dict[str, Result]:
    """A result without `--by` has the one condition ""."""
    return dict(whole) if isinstance(whole, Mapping) else {"": whole}


def _saved_records(saved: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """What was saved for each condition."""
    return list(saved["conditions"].values()) if "conditions" in saved else [saved]


def _warn(results: Mapping[str, "FusionResult | Plan"], source: str = "") -> None:
    """A warning that every condition has is given once."""
    common = set.intersection(*(set(result.warnings) for result in results.values()))
    lines = []
    for condition, result in results.items():
        lines += [warning if warning in common else f"{condition}: {warning}" for warning in result.warnings]
    for line in dict.fromkeys(lines):
        print(f"warning: {source}{line}", file=sys.stderr)
