"""The `jamlab` command and its exit statuses."""

import sys

import typer

from jamlab.errors import InputError, RunError

app = typer.Typer(
    help="A simulation bench for radar anti-jamming research.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.callback()
def _root() -> None:
    pass


def main() -> None:
    """Exit 0 on success, 2 on bad input and 1 when a run failed."""
    try:
        app()
    except (InputError, RunError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
