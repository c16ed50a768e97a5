"""`jamlab fuse`, `jamlab generate` and `jamlab study`. An option left out takes the library's default."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from jamlab.cli.common import DEFAULT_OUT, AddressOption, JsonOption, OutOption, print_json, print_table, say
from jamlab.errors import InputError, RunError

METHOD_NAMES = "robust, reference-only, pooled, paper, beta, ahp, bayesnet or kalman"
DesignArgument = Annotated[
    str, Argument(help="A YAML file, or single-stage, example-1, example-2, rmse-study, no-bias or small-bias.")
]
LinkOption = Annotated[str | None, Option(help="logit (the default), probit or cloglog.")]
KernelOption = Annotated[str | None, Option(help="For the paper method: epanechnikov (the default) or gaussian.")]
SeedOption = Annotated[int, Option(help="The same seed gives the same result, on Ray or not.")]
DrawsOption = Annotated[int | None, Option(help="Draws kept per chain; 2500 unless given.")]
RayOption = Annotated[bool | None, Option("--ray/--no-ray", help="Run as Ray tasks; by default only a long job does.")]


def fuse(
    context: typer.Context,
    files: Annotated[list[Path], Argument(help="CSV, TSV or xlsx files; 'example' is the shipped one.")],
    require: Annotated[float | None, Option(metavar="LEVEL", help="Judge whether --rate is met at this level.")] = None,
    rate: Annotated[float | None, Option(help="The success rate wanted; 0.9 unless given.")] = None,
    confidence: Annotated[float | None, Option(help="The confidence wanted; 0.95 unless given.")] = None,
    accept_borrowed: Annotated[bool, Option("--accept-borrowed", help="Let borrowed data carry the verdict.")] = False,
    at: Annotated[list[float] | None, Option(metavar="LEVEL", help="Give the success rate here. Repeatable.")] = None,
    method: Annotated[str, Option(help=f"{METHOD_NAMES}.")] = "robust",
    reference: Annotated[str | None, Option(metavar="STAGE", help="The stage whose curve is wanted.")] = None,
    order: Annotated[list[str] | None, Option(metavar="STAGE", help="Each stage in turn, least trusted first.")] = None,
    weights: Annotated[
        list[str] | None, Option("--weight", metavar="STAGE=W", help="Count a stage's trials at 0 to 1. Repeatable.")
    ] = None,
    link: LinkOption = None,
    floor: Annotated[float | None, Option(help="The success rate at the hardest levels; 0 unless given.")] = None,
    ceiling: Annotated[float | None, Option(help="The success rate at the easiest levels; 1 unless given.")] = None,
    direction: Annotated[str | None, Option(help="rising or falling; found from the data unless given.")] = None,
    kernel: KernelOption = None,
    stage_column: Annotated[str | None, Option(help="The column that names the stage.")] = None,
    sir_column: Annotated[str | None, Option(help="The column of levels.")] = None,
    success_column: Annotated[str | None, Option(help="The column of outcomes, with one trial a row.")] = None,
    successes_column: Annotated[str | None, Option(help="The column that counts successes.")] = None,
    trials_column: Annotated[str | None, Option(help="The column that counts trials.")] = None,
    linear: Annotated[bool, Option("--linear", help="The file's levels are power ratios; convert them to dB.")] = False,
    missing: Annotated[list[str] | None, Option(help="A further word that means 'no outcome'. Repeatable.")] = None,
    decimal: Annotated[str | None, Option(help="The decimal mark, . or , where a file leaves it in doubt.")] = None,
    encoding: Annotated[str | None, Option(help="The text encoding, if not UTF-8.")] = None,
    sheet: Annotated[str | None, Option(help="The sheet to read, where a workbook has several tables.")] = None,
    seed: SeedOption = 0,
    chains: Annotated[int | None, Option(help="4 unless given.")] = None,
    draws: DrawsOption = None,
    burn_in: Annotated[int | None, Option(help="Tuning sweeps per chain; 400 unless given.")] = None,
    thin: Annotated[int | None, Option(help="Keep every so many sweeps; 1 unless given.")] = None,
    extensions: Annotated[int | None, Option(help="How often sampling may double; 5 unless given.")] = None,
    ray: RayOption = None,
    address: AddressOption = None,
    report: Annotated[bool, Option(help="Write the HTML report.")] = True,
    track: Annotated[bool, Option(help="Log the run to MLflow.")] = True,
    out: OutOption = DEFAULT_OUT,
    as_json: JsonOption = False,
) -> None:
    """Fuse success records from stages of unequal trust into a success curve, a verdict and a report."""
    from jamlab import fusion
    from jamlab.fusion.reporting import wording

    options: dict[str, Any] = _given(context, fusion.FusionSettings.model_fields) | {"weights": _weights(weights or [])}
    paths = [fusion.EXAMPLE if path == Path("example") and not path.is_file() else path for path in files]
    _check_output(out)
    result = fusion.fuse(paths, ray=ray, address=address, **options)
    summary = result.to_dict()
    say(f"{result}\n", as_json)
    if len(result.stages) > 1:
        for table in (wording.method_table, wording.stage_table):
            print_table(*table(summary), as_json)
            say("", as_json)
    sys.stdout.flush()  # the answer need not wait for the report
    for warning in result.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    saved = fusion.save(result, out, report=report, track=track)
    say(f"Report: {saved['report']}" if report else f"Results: {saved['folder']}", as_json)
    if as_json:
        print_json(saved)
    if not result.trusted:
        raise RunError("the sampling diagnostics failed, so this result must not be used")


def generate(
    design: DesignArgument,
    file: Annotated[Path, Argument(help="The CSV file to write.")],
    seed: SeedOption = 0,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a file that has other content.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Write synthetic success records from one of the paper's designs or your own."""
    from jamlab.fusion.generating import write_generated

    trials = {stage.name: stage.size for stage in write_generated(design, file, seed, overwrite)}
    say(f"Wrote {file}: synthetic trials of {', '.join(f'{name} ({n:,})' for name, n in trials.items())}", as_json)
    if as_json:
        print_json({"file": file, "seed": seed, "trials": trials})


def study(
    context: typer.Context,
    design: DesignArgument,
    methods: Annotated[list[str] | None, Option("--method", help=f"{METHOD_NAMES}. Repeatable; default all.")] = None,
    repetitions: Annotated[int, Option(help="How many campaigns to generate.")] = 200,
    link: Annotated[str | None, Option(help="The link to fit; the design's unless given.")] = None,
    kernel: KernelOption = None,
    seed: SeedOption = 0,
    draws: DrawsOption = None,
    ray: RayOption = None,
    address: AddressOption = None,
    out: OutOption = DEFAULT_OUT,
    as_json: JsonOption = False,
) -> None:
    """Repeat generation and fusion, and report each method's RMSE and coverage."""
    from jamlab import fusion

    options = _given(context, fusion.FusionSettings.model_fields)
    _check_output(out)
    result = fusion.study(design, methods or (), repetitions, ray=ray, address=address, **options)
    saved = fusion.save_study(result, out, name=Path(design).stem)
    rows = [
        [name, *(f"{each[key]:.4f}" for key in ("mean_rmse", "max_rmse"))]
        + [f"{each[key]:.0%}" for key in ("inflection_coverage", "band_coverage", "trusted")]
        for name, each in saved["methods"].items()
    ]
    print_table(["Method", "Mean RMSE", "Max RMSE", "Inflection covered", "Curve covered", "Converged"], rows, as_json)
    say(f"\nCoverage is of 90% intervals, over {repetitions:,} repetitions. Results: {saved['folder']}", as_json)
    if as_json:
        print_json(saved)


def _given(context: typer.Context, fields: Any) -> dict[str, Any]:
    return {name: value for name, value in context.params.items() if name in fields and value not in (None, ())}


def _weights(assignments: list[str]) -> dict[str, str]:
    pairs = [assignment.rpartition("=")[::2] for assignment in assignments]
    if not all(stage for stage, _ in pairs) or len(dict(pairs)) < len(pairs):
        raise InputError("--weight: write STAGE=WEIGHT, such as MS=0.2, once for a stage")
    return dict(pairs)


def _check_output(out: Path) -> None:
    """Refuse before the work, and leave no empty folder behind if the input is refused next."""
    existing = next(path for path in (out, *out.absolute().parents) if path.exists())
    if not existing.is_dir():
        raise InputError(f"{out}: cannot be used as the output folder: {existing} is a file")
