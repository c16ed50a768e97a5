"""The commands that work on what a run left behind."""

from pathlib import Path
from typing import Annotated

import typer

from jamlab.cli.common import DEFAULT_OUT, OutOption, say
from jamlab.cli.evaluate import OverwriteOption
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


def ui(
    out: OutOption = DEFAULT_OUT, port: Annotated[int, typer.Option(min=1, max=65535, help="On 127.0.0.1.")] = 5000
) -> None:
    """Open the MLflow UI on an output folder."""
    from jamlab.experiments.tracking.rebuilding import republish_if_lost
    from jamlab.runtime.ui import serve

    serve(out, port, republish_if_lost)
