"""The commands that draw synthetic campaigns from a design: `jamlab generate` and `jamlab study`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from jamlab.cli import fusion_options as shared
from jamlab.cli.common import DEFAULT_OUT, AddressOption, JsonOption, OutOption, print_json, print_table, say, say_run
from jamlab.cli.fusion_options import METHOD_NAMES, RayOption, check_output, given, with_options

DesignArgument = Annotated[
    str, Argument(help="A YAML file, or single-stage, example-1, example-2, rmse-study, no-bias or small-bias.")
]


def generate(
    design: DesignArgument,
    file: Annotated[Path, Argument(help="The CSV file to write.")],
    seed: Annotated[int, Option(help="The same seed gives the same records.")] = 0,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a file that has other content.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Write synthetic success records from one of the paper's designs or your own."""
    from jamlab.fusion.synthetic_records import write_generated

    trials = {stage.name: stage.size for stage in write_generated(design, file, seed, overwrite)}
    stages = ", ".join(f"{name} ({count:,})" for name, count in trials.items())
    say(f"Wrote {file}: synthetic trials of {stages}", as_json)
    if as_json:
        print_json({"file": file, "seed": seed, "trials": trials})


@with_options(shared.REQUIREMENTS, shared.BORROWING, shared.MODEL)
def study(
    design: DesignArgument,
    methods: Annotated[
        list[str] | None, Option("--method", help=f"{METHOD_NAMES}. Repeatable; all, unless there is a requirement.")
    ] = None,
    repetitions: Annotated[int, Option(help="How many campaigns to generate.")] = 200,
    require_where: Annotated[
        list[float] | None, Option(metavar="RATE", help="Require at the level with this true success rate. Repeatable.")
    ] = None,
    *,
    ray: RayOption = None,
    address: AddressOption = None,
    out: OutOption = DEFAULT_OUT,
    as_json: JsonOption = False,
    **options: Any,
) -> None:
    """Repeat generation and fusion, and report each method's RMSE and coverage, and the share of each verdict."""
    from jamlab import fusion

    options = given(options | {"require_where": require_where})
    check_output(out)
    result = fusion.study(design, methods or (), repetitions, ray=ray, address=address, **options)
    saved = fusion.save_study(result, out, name=Path(design).stem)
    if saved["methods"]:
        _print_scores(saved["methods"], as_json)
    if saved["verdicts"]:
        _print_verdicts(saved["verdicts"], as_json)
    say(f"Over {repetitions:,} campaigns. Results: {saved['folder']}", as_json)
    say_run(saved["mlflow_run_id"], as_json)
    if as_json:
        print_json(saved)


def _print_scores(by_method: dict[str, dict[str, Any]], as_json: bool) -> None:
    rows = []
    for name, scores in by_method.items():
        errors = [f"{scores[key]:.4f}" for key in ("mean_rmse", "max_rmse")]
        shares = [f"{scores[key]:.0%}" for key in ("inflection_coverage", "band_coverage", "trusted")]
        rows.append([name, *errors, *shares])
    headings = ["Method", "Mean RMSE", "Max RMSE", "Steepest point covered", "Curve covered", "Converged"]
    print_table(headings, rows, as_json)
    say("Coverage is of 90% intervals.\n", as_json)


def _print_verdicts(verdicts: list[dict[str, Any]], as_json: bool) -> None:
    rows = []
    for verdict in verdicts:
        required = f"{verdict['rate']:.1%} at {verdict['sir']:.4g}"
        shares = [f"{share:.1%}" for share in verdict["shares"].values()]
        rows.append([required, f"{verdict['true_rate']:.1%}", *shares])
    statuses = list(verdicts[0]["shares"])
    print_table(["Required", "True rate", *statuses], rows, as_json)
    say("", as_json)
