"""`jamlab export`, `model` and `ui`, which work on what a run left behind."""

from pathlib import Path
from typing import Annotated

import typer

from jamlab.cli.common import (
    DEFAULT_OUT,
    JsonOption,
    OutOption,
    OverwriteOption,
    TrustOption,
    print_json,
    quiet_stdout,
    say,
    say_run,
)
from jamlab.files import refuse_overwrite


def export(
    checkpoint: Annotated[Path, typer.Argument(help="A trial's folder, or its policy.npz.")],
    file: Annotated[Path, typer.Argument(help="The Python file to write.")],
    overwrite: OverwriteOption = False,
) -> None:
    """Write a policy as one Python file that needs NumPy alone."""
    from jamlab.algorithms import load_policy

    refuse_overwrite(file, overwrite)
    load_policy(checkpoint).export(file)
    say(f"Wrote {file}. Import it and call act(observation).")


def model(
    checkpoint: Annotated[Path, typer.Argument(help="A trial's folder, its policy.npz, or a sweep's for its best.")],
    register: Annotated[str | None, typer.Option(metavar="NAME", help="Also put it in the registry.")] = None,
    trusted: TrustOption = False,
    out: OutOption = DEFAULT_OUT,
    as_json: JsonOption = False,
) -> None:
    """Log a policy as an MLflow model."""
    from jamlab import experiments

    with quiet_stdout(as_json):
        result = experiments.log_model(checkpoint, register=register, trusted=trusted, out=out)
    say(f"{result['policy']} is the model {result['registered'] or result['mlflow_model']}", as_json)
    say_run(result["mlflow_run_id"], as_json)
    if as_json:
        print_json(result)


def ui(
    out: OutOption = DEFAULT_OUT, port: Annotated[int, typer.Option(min=1, max=65535, help="On 127.0.0.1.")] = 5000
) -> None:
    """Open the MLflow UI on an output folder."""
    from jamlab.experiments.commands.refill_mlflow import mend_tracking
    from jamlab.tracking.ui import serve

    serve(out, port, mend_tracking)
