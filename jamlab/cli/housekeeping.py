"""The commands that look after an output folder."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from jamlab.cli.common import DEFAULT_OUT, JsonOption, print_json, print_table, say


def status(
    folder: Annotated[
        Path, typer.Argument(metavar="[DIR]", envvar="JAMLAB_OUT", help="The output folder, or one sweep's.")
    ] = DEFAULT_OUT,
    as_json: JsonOption = False,
) -> None:
    """List the sweeps, with their progress and disk use."""
    from jamlab import experiments

    print_sweeps(sweeps := experiments.status(folder), str(folder), as_json)
    if as_json:
        print_json({"sweeps": sweeps})


def print_sweeps(sweeps: Sequence[Mapping[str, Any]], place: str, as_json: bool) -> None:
    from rich.filesize import decimal

    rows = [
        [
            each["folder"],
            each["state"],
            f"{each['ended']} of {each['trials']}" + f", {each['failed']} failed" * bool(each["failed"]),
            f"{int(100 * each['progress'])}%",
            decimal(each["bytes"]),
            each["last_change"][:16].replace("T", " "),
        ]
        for each in sweeps
    ]
    if rows:
        print_table(["folder", "state", "trials ended", "steps", "disk", "last change"], rows, as_json)
    else:
        say(f"{place} holds no sweep.", as_json)


def delete(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Sweeps' folders, as `status` lists them.")],
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
) -> None:
    """Delete sweeps and their MLflow runs, after asking."""
    from rich.filesize import decimal

    from jamlab.experiments.commands import status_and_delete

    paths = list(dict.fromkeys(status_and_delete.deletable(folder).path for folder in folders))
    for path in paths:
        [each] = status_and_delete.status(path)
        say(f"{path}: {each['state']}, {each['ended']} of {each['trials']} trials ended, {decimal(each['bytes'])}")
    if not yes:
        typer.confirm("Delete for good what jamlab wrote there, and the MLflow runs?", abort=True)
    for path in paths:
        status_and_delete.delete(path)
        say(f"Deleted the sweep in {path}" if path.exists() else f"Deleted {path}")
