"""`jamlab cluster`: send work to a cluster's head, follow it, and bring the results home.

Most of these commands run on the user's machine, and reach the head over ssh as the file given to `ray up` says.
`check` runs on the head.
"""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jamlab.cli.common import (
    BAD_INPUT,
    DEFAULT_OUT,
    JsonOption,
    OnceOnlyCommand,
    OutOption,
    minute_text,
    print_json,
    print_table,
    say,
)
from jamlab.cli.housekeeping import print_sweeps
from jamlab.errors import RunError

if TYPE_CHECKING:
    from jamlab.cluster.connection import Connection

app = typer.Typer(help="Use a cluster started with `ray up`.", no_args_is_help=True)

DEFAULT_FILE = Path("cluster.yaml")
_FILE_VARIABLE = "JAMLAB_CLUSTER"
_FILE_HELP = "The file given to `ray up`."
_LATEST_JOBS = 10  # that `status` lists, beside those that are running

ClusterOption = Annotated[Path, typer.Option("--cluster", envvar=_FILE_VARIABLE, help=_FILE_HELP)]


@app.command(cls=OnceOnlyCommand, context_settings={"allow_interspersed_args": False})
def submit(
    command: Annotated[
        list[str], typer.Argument(help="A jamlab command with its options, such as `sweep study.yaml`.")
    ],
    wait: Annotated[bool, typer.Option(help="Show its output until it ends. Leaving does not stop it.")] = True,
    cluster_file: ClusterOption = DEFAULT_FILE,
) -> None:
    """Send the working folder to the head, and run a command there."""
    from jamlab.cluster import submission
    from jamlab.cluster.connection import Connection

    head = Connection.to_head(cluster_file)
    job = submission.submit(head, command)["job"]
    print(f"Job {job} has started, and goes on without this connection.", file=sys.stderr)
    if wait:
        _follow(head, job)


@app.command(cls=OnceOnlyCommand)
def status(cluster_file: ClusterOption = DEFAULT_FILE, as_json: JsonOption = False) -> None:
    """List the submitted jobs, and how far the head's sweeps are."""
    from jamlab.cluster.connection import Connection

    answer = Connection.to_head(cluster_file).ask("status")
    jobs = answer["jobs"]
    if jobs:
        latest = jobs[-_LATEST_JOBS:]
        _print_jobs([job for job in jobs if job["state"] == "running" or job in latest], as_json)
        say("", as_json)
    print_sweeps(answer["sweeps"], f"{answer['out']} on the head", as_json)
    if as_json:
        print_json(answer)


@app.command(cls=OnceOnlyCommand)
def logs(
    job: Annotated[int | None, typer.Argument(min=1, help="By default the latest.")] = None,
    cluster_file: ClusterOption = DEFAULT_FILE,
) -> None:
    """Show a job's output until it ends, and exit as it did."""
    from jamlab.cluster.connection import Connection

    head = Connection.to_head(cluster_file)
    answer = head.ask("job", "" if job is None else str(job))
    _follow(head, answer["job"])


@app.command(cls=OnceOnlyCommand)
def stop(
    jobs: Annotated[list[int], typer.Argument(min=1, metavar="JOB...")], cluster_file: ClusterOption = DEFAULT_FILE
) -> None:
    """Stop jobs, as Ctrl-C would. Submitting the same command carries on."""
    from jamlab.cluster.connection import Connection

    answer = Connection.to_head(cluster_file).ask("stop", *map(str, jobs))
    _print_jobs(answer["jobs"])


@app.command(cls=OnceOnlyCommand)
def fetch(
    folders: Annotated[list[str] | None, typer.Argument(help="As `status` lists them; by default all.")] = None,
    out: OutOption = DEFAULT_OUT,
    cluster_file: ClusterOption = DEFAULT_FILE,
    as_json: JsonOption = False,
) -> None:
    """Bring the head's results home, ready for `jamlab ui`."""
    from jamlab.cluster import results
    from jamlab.cluster.connection import Connection

    result = results.fetch(Connection.to_head(cluster_file), out, folders or ())
    say(f"Fetched into {out}: {', '.join(result['fetched']) or 'nothing'}", as_json)
    if result["running"]:
        say(f"Still running, and not in MLflow until fetched again: {', '.join(result['running'])}", as_json)
    if as_json:
        print_json(result)
    if result["refused"]:
        raise RunError(
            f"not fetched, since {out} has a run of its own under that name: {', '.join(result['refused'])}. "
            "Give another --out, or `jamlab delete` that one"
        )


@app.command(cls=OnceOnlyCommand)
def check(
    address: Annotated[str, typer.Option(help="The cluster; `auto` on its head.")] = "auto",
    wait: Annotated[float, typer.Option(min=0, help="Seconds to wait for hosts to join.")] = 300,
    out: OutOption = DEFAULT_OUT,
    as_json: JsonOption = False,
) -> None:
    """On the head: see that every host has joined, with the same jamlab and packages."""
    from jamlab.cluster import lifecycle

    hosts = lifecycle.check(out, address, wait)
    rows = []
    for host in hosts:
        state = host["problem"] or "; ".join(["ready", *host["differences"]])
        rows.append([host["host"], f"{host['cpus']:g}", f"{host['gpus']:g}", state])
    print_table(["host", "CPUs", "GPUs", "state"], rows, as_json)
    if as_json:
        print_json({"hosts": hosts})
    unready = [host["host"] for host in hosts if host["problem"]]
    if unready:
        raise RunError(f"not ready: {', '.join(unready)}")


@app.command()
def down(cluster_file: Annotated[Path, typer.Argument(envvar=_FILE_VARIABLE, help=_FILE_HELP)] = DEFAULT_FILE) -> None:
    """Stop the jobs and Ray on every host, and remove the ssh key and the token from them."""
    from jamlab.cluster import lifecycle

    hosts = lifecycle.tear_down(cluster_file)
    say(f"Stopped and cleaned: {', '.join(hosts)}")


def _follow(head: "Connection", job: int) -> None:
    """Show a job's output, and exit with its status."""
    from jamlab.cluster.submission import follow
    from jamlab.cluster.working_folder import LEFT_OUT

    status = follow(head, job)
    if status == BAD_INPUT:  # such as a file that was not sent
        print(f"note: The head has only the working folder, without {LEFT_OUT}.", file=sys.stderr)
    else:
        print("Results are on the head. `jamlab cluster fetch` brings them home.", file=sys.stderr)
    raise typer.Exit(status)


def _print_jobs(jobs: list[dict[str, Any]], as_json: bool = False) -> None:
    rows = []
    for job in jobs:
        last_line = job["last_line"] if job["state"] in ("running", "failed") else ""
        rows.append([job["job"], job["state"], minute_text(job["started"]), shlex.join(job["command"]), last_line])
    print_table(["job", "state", "started", "command", "last line"], rows, as_json)
