"""`jamlab trials` and `compare`, which count a policy's successes over a range of input levels."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from jamlab.cli.common import (
    DEFAULT_OUT,
    EnvOfOption,
    JsonOption,
    OutOption,
    OverwriteOption,
    SetOption,
    TrackOption,
    TrustOption,
    print_json,
    print_table,
    quiet_stdout,
    say,
    say_run,
)

PolicyArgument = Annotated[str, Argument(help="A trial's folder, its policy.npz, or a baseline that `solve` lists.")]
LevelsOption = Annotated[
    str | None, Option(metavar="FIRST:LAST:STEP", help="Input levels in dB, or a list A,B,C. Each task has a default.")
]
CountOption = Annotated[int, Option(help="Trials per level.")]
SeedOption = Annotated[int, Option(help="The same seed gives the same counts.")]
ThresholdOption = Annotated[float | None, Option(help="For a task whose success needs one; by default its own.")]


def trials(
    checkpoint: PolicyArgument,
    file: Annotated[Path | None, Option(help="The CSV file to write; by default one under OUT/trials.")] = None,
    levels: LevelsOption = None,
    count: CountOption = 200,
    seed: SeedOption = 0,
    threshold: ThresholdOption = None,
    stage: Annotated[str, Option(help="The stage's name in the file.")] = "simulation",
    overrides: SetOption = None,
    env_of: EnvOfOption = None,
    trusted: TrustOption = False,
    overwrite: OverwriteOption = False,
    track: TrackOption = True,
    out: OutOption = DEFAULT_OUT,
    as_json: JsonOption = False,
) -> None:
    """Write a policy's success records over a range of input levels, for `fuse`."""
    from jamlab import experiments

    with quiet_stdout(as_json):
        result = experiments.trials(
            checkpoint,
            overrides,
            file=file,
            levels=levels,
            count=count,
            seed=seed,
            threshold=threshold,
            stage=stage,
            env_of=env_of,
            trusted=trusted,
            overwrite=overwrite,
            out=out,
            track=track,
        )
    rows = [[f"{level:g}", successes] for level, successes in zip(result["levels"], result["successes"], strict=True)]
    print_table(["level (dB)", f"successes in {count:,}"], rows, as_json)
    say(f"Wrote {result['file']}: simulated trials of {result['policy']}, as the stage '{stage}'", as_json)
    say_run(result["mlflow_run_id"], as_json)
    if as_json:
        print_json(result)


def compare(
    candidate: PolicyArgument,
    reference: PolicyArgument,
    rate: Annotated[float, Option(help="The success rate at which the levels are compared.")] = 0.9,
    levels: LevelsOption = None,
    count: CountOption = 500,
    seed: SeedOption = 0,
    threshold: ThresholdOption = None,
    overrides: SetOption = None,
    env_of: EnvOfOption = None,
    trusted: TrustOption = False,
    report: Annotated[bool, Option(help="Write the HTML report.")] = True,
    track: TrackOption = True,
    out: OutOption = DEFAULT_OUT,
    as_json: JsonOption = False,
) -> None:
    """Give the gain in dB of one policy over another, with an interval."""
    from jamlab import experiments
    from jamlab.experiments.evaluation.sentences import comparison_lines

    with quiet_stdout(as_json):
        result = experiments.compare(
            candidate,
            reference,
            overrides,
            rate=rate,
            levels=levels,
            count=count,
            seed=seed,
            threshold=threshold,
            env_of=env_of,
            trusted=trusted,
            out=out,
            report=report,
            track=track,
        )
    for line in comparison_lines(result):
        say(line, as_json)
    if report:
        say(f"Report: {result['report']}", as_json)
    say_run(result["mlflow_run_id"], as_json)
    if as_json:
        print_json(result)
