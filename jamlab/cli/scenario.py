"""`jamlab scenario`: a copy of the paper's radar, or a generated one, as a file to edit."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from jamlab.cli.common import OverwriteOption, say


def scenario(
    file: Annotated[Path, Argument(help="The YAML file to write.")],
    seed: Annotated[int | None, Option(help="Generate a radar from this seed. Without it: the paper's.")] = None,
    states: Annotated[int | None, Option(help="3 to 20; by default the seed chooses.")] = None,
    actions: Annotated[int | None, Option(help="2 to 20; 5 unless given.")] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Write a mode-decision scenario file to edit or to train on."""
    from jamlab.envs.mode_decision.generator import Recipe
    from jamlab.envs.mode_decision.scenario import PAPER_SCENARIO
    from jamlab.files import refuse_overwrite, write_atomically

    options = {"seed": seed, "states": states, "actions": actions}
    given = {name: value for name, value in options.items() if value is not None}
    text = Recipe.parse({"seed": 0, **given}).file_text() if given else PAPER_SCENARIO.read_bytes()
    refuse_overwrite(file, overwrite)
    write_atomically(file, text)
    say(f"Wrote {file}. Use it with --set env.scenario={file}")
