"""`jamlab status` and `delete`, which look after an output folder."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from jamlab.cli.common import DEFAULT_OUT, JsonOption, minute_text, print_json, print_table, say


def status(
    folder: Annotated[
        Path, typer.Argument(metavar="[DIR]", envvar="JAMLAB_OUT", help="The output folder, or one sweep's.")
    ] = DEFAULT_OUT,
    as_json: JsonOption = False,
) -> None:
    """List the sweeps, with their progress and disk use."""
    from jamlab import experiments

    sweeps = experiments.status(folder)
    print_sweeps(sweeps, str(folder), as_json)
    if as_json:
        print_json({"sweeps": sweeps})


def print_sweeps(sweeps: Sequence[Mapping[str, Any]], place: str, as_json: bool) -> None:
    """A row for each sweep's status. `place` names where they were looked for."""
    from rich.filesize import decimal

    if not sweeps:
        say(f"{place} holds no sweep.", as_json)
        return
    rows = []
    for sweep in sweeps:
        ended = f"{sweep['ended']} of {sweep['trials']}"
        if sweep["failed"]:
            ended += f", {sweep['failed']} failed"
        steps = f"{int(100 * sweep['progress'])}%"  # rounded down, so that 100% means all
        disk = decimal(sweep["bytes"])
        rows.append([sweep["folder"], sweep["state"], ended, steps, disk, minute_text(sweep["last_change"])])
    print_table(["folder", "state", "trials ended", "steps", "disk", "last change"], rows, as_json)


def delete(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Sweeps' folders, as `status` lists them.")],
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
) -> None:
    """Delete sweeps and their MLflow runs, after asking."""
    from rich.filesize import decimal

    from jamlab.experiments.commands import status_and_delete

    paths = list(dict.fromkeys(status_and_delete.deletable(folder).path for folder in folders))
    for path in paths:
        [sweep] = status_and_delete.status(path)
        say(f"{path}: {sweep['state']}, {sweep['ended']} of {sweep['trials']} trials ended, {decimal(sweep['bytes'])}")
    if not yes:
        typer.confirm("Delete for good what jamlab wrote there, and the MLflow runs?", abort=True)
    for path in paths:
        status_and_delete.delete(path)
        if path.exists():  # it holds files of the user's
            say(f"Deleted the sweep in {path}")
        else:
            say(f"Deleted {path}")
