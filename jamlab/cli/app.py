"""The `jamlab` command and its exit statuses."""

import sys
import warnings
from collections.abc import Callable
from typing import Any

import typer

from jamlab.cli import (
    check,
    cluster,
    designs,
    evaluate,
    experiments,
    fuse,
    housekeeping,
    outputs,
    report,
    reproduce,
    scenario,
    trials,
)
from jamlab.cli.common import OnceOnlyCommand
from jamlab.errors import ChoiceNeeded, InputError, RunError, TrackingWarning
from jamlab.garbage_collection import collect_rarely
from jamlab.progress import showing_progress

_FORMAT_WARNING = warnings.formatwarning

app = typer.Typer(
    help="A simulation bench for radar anti-jamming research.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


_COMMANDS: dict[str, Callable[..., None]] = {
    "train": experiments.train,
    "sweep": experiments.sweep,
    "solve": experiments.solve,
    "check": check.check,
    "evaluate": evaluate.evaluate,
    "trials": trials.trials,
    "compare": trials.compare,
    "scenario": scenario.scenario,
    "list": experiments.list_shipped,
    "status": housekeeping.status,
    "delete": housekeeping.delete,
    "report": report.report,
    "export": outputs.export,
    "model": outputs.model,
    "ui": outputs.ui,
    "fuse": fuse.fuse,
    "gain": fuse.gain,
    "plan": fuse.plan,
    "generate": designs.generate,
    "study": designs.study,
    "reproduce": reproduce.reproduce,
}
for _name, _command in _COMMANDS.items():
    app.command(_name, cls=OnceOnlyCommand, short_help=_command.__doc__)(_command)  # or the list would cut it short
app.add_typer(cluster.app, name="cluster")


def _warning_text(message: Warning | str, category: type[Warning], *place: Any, **more: Any) -> str:
    return (
        f"warning: {message}\n" if category is TrackingWarning else _FORMAT_WARNING(message, category, *place, **more)
    )


def main() -> None:
    """Exit 0 on success, 2 on bad input and 1 when a run failed. `fuse --check` adds 3."""
    collect_rarely()
    warnings.formatwarning = _warning_text
    try:
        with showing_progress():
            app()  # Typer itself exits 130 on Ctrl-C
    except ChoiceNeeded as error:
        print(f"error: {error.with_command(['jamlab', *sys.argv[1:]])}", file=sys.stderr)
        sys.exit(2)
    except (InputError, RunError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
