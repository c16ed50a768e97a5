"""`jamlab cluster`."""

from pathlib import Path
from typing import Annotated

import typer

from jamlab.cli.common import DEFAULT_OUT, JsonOption, OutOption, print_json, print_table, say
from jamlab.errors import RunError

app = typer.Typer(help="Check or tear down a cluster started with `ray up`.", no_args_is_help=True)


@app.command()
def check(
    address: Annotated[str, typer.Option(help="The cluster; `auto` on its head.")] = "auto",
    wait: Annotated[float, typer.Option(min=0, help="Seconds to wait for hosts to join.")] = 300,
    out: OutOption = DEFAULT_OUT,
    as_json: JsonOption = False,
) -> None:
    """On the head: see that every host has joined and can write to the output folder."""
    from jamlab.runtime import cluster

    hosts = cluster.check(out, address, wait)
    rows = [[host["host"], f"{host['cpus']:g}", f"{host['gpus']:g}", host["problem"] or "ready"] for host in hosts]
    print_table(["host", "CPUs", "GPUs", "state"], rows, as_json)
    if as_json:
        print_json({"hosts": hosts})
    if unready := [host["host"] for host in hosts if host["problem"]]:
        raise RunError(f"not ready: {', '.join(unready)}")


@app.command()
def down(
    cluster_file: Annotated[Path, typer.Argument(help="The file given to `ray up`.")] = Path("cluster.yaml"),
) -> None:
    """Stop Ray on every host, and remove the ssh key and the token from them."""
    from jamlab.runtime import cluster

    say(f"Stopped and cleaned: {', '.join(cluster.tear_down(cluster_file))}")
