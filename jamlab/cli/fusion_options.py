"""Options that the fusion commands share. One that is left out takes the library's default.

Each group maps the name of a field of `FusionSettings` to its Typer annotation. A command takes `**options`, and
`with_options` shows Typer the groups in their place. To add an option, add the field and a line here.
"""

from collections.abc import Callable
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from jamlab.errors import InputError

METHOD_NAMES = "robust, reference-only, pooled, paper, beta, ahp, bayesnet or kalman"
RayOption = Annotated[bool | None, Option("--ray/--no-ray", help="Run as Ray tasks; by default only a long job does.")]
Command = Callable[..., None]


def _one(kind: Any, text: str, *names: str, metavar: str | None = None) -> Any:
    """The annotation of an option that takes one value, and is None unless it is given."""
    return Annotated[kind | None, Option(*names, help=text, metavar=metavar, show_default=False)]


def _several(metavar: str, text: str, *names: str) -> Any:
    return _one(list[str], f"{text} Repeatable.", *names, metavar=metavar)


REQUIREMENTS = {
    "require": _several("LEVEL[:RATE[:CONFIDENCE]]", "Require a success rate at this level."),
    "rate": _one(float, "The success rate required; 0.9 unless given."),
    "confidence": _one(float, "The confidence required; 0.95 unless given."),
    "least_steepness": _one(
        float, "State that success falls by at least so many logits a unit towards harder levels.", metavar="S"
    ),
    "steepness_share": _one(
        float, "State that it is at least this share as steep as in the most trusted other stage.", metavar="F"
    ),
}
BORROWING = {"accept_borrowed": _one(bool, "Let borrowed data carry the verdict.", "--accept-borrowed")}
CONDITIONS = {"by": _several("COLUMN", "Give an answer for each value of this column.")}
TABLES = {
    "method": _one(str, f"{METHOD_NAMES}; robust unless given."),
    "reference": _one(str, "The stage whose curve is wanted.", metavar="STAGE"),
    "order": _several("STAGE", "Each stage in turn, least trusted first."),
    "weights": _several("STAGE=W", "Count a stage's trials at 0 to 1.", "--weight"),
    "group": _several("COLUMN", "Trials that share this column's value are not independent."),
    "ignore": _several("COLUMN", "Leave this column out, and mix the trials of its values."),
    "stage_column": _one(str, "The column that names the stage."),
    "sir_column": _one(str, "The column of levels.", "--sir-column", "--level-column"),
    "success_column": _one(str, "The column of outcomes."),
    "count_column": _one(str, "The column that counts the trials with each row's outcome."),
    "successes_column": _one(str, "The column that counts successes."),
    "failures_column": _one(str, "The column that counts failures."),
    "trials_column": _one(str, "The column that counts trials."),
    "unit": _one(str, "The levels' unit, if the file names none."),
    "log": _one(bool, "Fit the curve to the levels' logarithms. Answers stay in the levels' unit.", "--log"),
    "linear": _one(bool, "The file's levels are power ratios; convert them to dB.", "--linear"),
    "missing": _several("WORD", "A further word that means 'no outcome'."),
    "decimal": _one(str, "The decimal mark, . or , where a file leaves it in doubt."),
    "encoding": _one(str, "The text encoding; detected unless given."),
    "sheet": _one(str, "The only sheet of a workbook to read."),
}
MODEL = {
    "direction": _one(str, "rising or falling: state that success never falls, or never rises, with level."),
    "link": _one(str, "logit, probit or cloglog; logit, or a design's own, unless given."),
    "floor": _one(float, "The curve's success rate at the hardest levels; estimated unless given."),
    "ceiling": _one(float, "The curve's success rate at the easiest levels; estimated unless given."),
    "kernel": _one(str, "For the paper method: epanechnikov (the default) or gaussian."),
    "seed": _one(int, "The same seed gives the same result, on Ray or not; 0 unless given."),
    "chains": _one(int, "4 unless given."),
    "draws": _one(int, "Draws kept per chain; 2500 unless given."),
    "burn_in": _one(int, "Tuning sweeps per chain; 400 unless given."),
    "thin": _one(int, "Keep every so many sweeps; 1 unless given."),
    "extensions": _one(int, "How often sampling may be extended; 5 unless given."),
}


def with_options(*groups: dict[str, Any]) -> Callable[[Command], Command]:
    """Show Typer these options in place of a command's `**options`, and its keyword-only parameters after them."""

    def decorate(command: Command) -> Command:
        declared = signature(command).parameters.values()
        parameters = [parameter for parameter in declared if parameter.kind == Parameter.POSITIONAL_OR_KEYWORD]
        for group in groups:
            for name, annotation in group.items():
                parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation))
        parameters += [parameter for parameter in declared if parameter.kind == Parameter.KEYWORD_ONLY]
        command.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
        return command

    return decorate


def given(options: dict[str, Any]) -> dict[str, Any]:
    """The options that the user gave, as the library takes them."""
    options = {name: value for name, value in options.items() if value not in (None, [])}
    if "weights" in options:
        options["weights"] = _weights(options["weights"])
    return options


def _weights(assignments: list[str]) -> dict[str, str]:
    weights = {}
    for assignment in assignments:
        stage, _, weight = assignment.rpartition("=")
        if not stage or stage in weights:
            raise InputError("--weight: write STAGE=WEIGHT, such as MS=0.2, once for a stage")
        weights[stage] = weight
    return weights


def input_paths(files: list[Path]) -> list[Path]:
    """The paths, with the shipped example for `example` unless the user has a file of that name."""
    from jamlab.fusion import EXAMPLE

    return [EXAMPLE if path == Path("example") and not path.is_file() else path for path in files]


def check_output(out: Path) -> None:
    """Refuse before the work, and leave no empty folder behind if the input is refused next."""
    existing = next(path for path in (out, *out.absolute().parents) if path.exists())
    if not existing.is_dir():
        raise InputError(f"{out}: cannot be used as the output folder: {existing} is a file")
