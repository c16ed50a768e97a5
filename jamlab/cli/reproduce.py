"""`jamlab reproduce`: a paper's claims, with a table for each of its studies."""

import itertools
from typing import Annotated

import typer

from jamlab.cli.common import DEFAULT_OUT, AddressOption, JsonOption, OutOption, print_json, print_table, say, say_run


def reproduce(
    paper: Annotated[str, typer.Argument(help="mode-decision, uav-network or fusion.")],
    quick: Annotated[bool, typer.Option("--quick", help="A short, underpowered form.")] = False,
    out: OutOption = DEFAULT_OUT,
    address: AddressOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run a paper's studies and set each published figure beside ours. The same command resumes."""
    from jamlab import reproduction
    from jamlab.pages.tables import cell_text
    from jamlab.reproduction.claims import Estimate

    summary = reproduction.reproduce(paper, out, quick, address)
    for study, claims in itertools.groupby(summary["claims"], key=lambda claim: claim["study"]):
        rows = []
        for claim in claims:
            ours = Estimate(claim["ours"], claim["low"], claim["high"])
            rows.append([claim["statement"], cell_text(claim["published"]), ours, claim["verdict"]])
        print_table([study, "published", "ours", "verdict"], rows, as_json)
        say("", as_json)
    for line in (*summary["warnings"], f"report: {summary['report']}"):
        say(line, as_json)
    say_run(summary["mlflow_run_id"], as_json)
    if as_json:
        print_json(summary)
