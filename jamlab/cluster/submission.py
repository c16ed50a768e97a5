"""Sending a command, with the working folder, to the head, and following its output.

One ssh call carries both, on the standard input of `head.start`: the request as a line of JSON, then the folder as a
zip file.
"""

import getpass
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rich.filesize import decimal

from jamlab.cluster.connection import SSH_FAILED, Connection
from jamlab.cluster.working_folder import files_to_send
from jamlab.errors import InputError, RunError
from jamlab.files import content_hash, slug, to_json
from jamlab.git import COMMIT_VARIABLE, git_commit
from jamlab.packing import pack
from jamlab.runtime.hosts import source_hashes

COMMANDS = ("sweep", "train", "reproduce", "study", "plan", "fuse")
_SET_BY_THE_HEAD = {
    "--out": "results go to the head's output folder, and `jamlab cluster fetch --out` says where they come home",
    "--address": "the job joins the head's own cluster",
}


def submit(head: Connection, arguments: Sequence[str]) -> dict[str, Any]:
    """Start `jamlab ARGUMENTS` on the head, in its copy of the working folder. Returns the job's summary."""
    if not arguments or arguments[0] not in COMMANDS:
        raise InputError(f"give one of the commands {', '.join(COMMANDS)}, as in `submit sweep study.yaml`")
    for argument in arguments:
        option = argument.partition("=")[0]
        if option in _SET_BY_THE_HEAD:
            raise InputError(f"{option} cannot be submitted: {_SET_BY_THE_HEAD[option]}")
    folder = Path.cwd()
    commit = git_commit(folder)
    request = {
        "arguments": arguments,
        # The same for each job, so that a full path in a trial's settings stays, and its sweep is resumed.
        "folder": f"{slug(folder.name)}-{content_hash([getpass.getuser(), folder], 8)}",
        "variables": {COMMIT_VARIABLE: commit} if commit else {},
        "source": source_hashes(),
    }
    sizes = files_to_send(folder)
    with tempfile.TemporaryFile() as archive, tempfile.TemporaryFile() as message:
        pack(sizes.keys(), folder, archive)
        print(f"Sending {len(sizes):,} files, {decimal(sum(sizes.values()))}, to {head.host}", file=sys.stderr)
        message.write(f"{to_json(request)}\n".encode())
        archive.seek(0)
        shutil.copyfileobj(archive, message)
        message.seek(0)
        return head.ask("start", stdin=message)


def follow(head: Connection, job: int) -> int:
    """Show a job's output until it ends, and return its exit status. Leaving does not stop it."""
    goes_on = (
        f"job {job} goes on. `jamlab cluster logs {job}` follows it again, and `jamlab cluster stop {job}` ends it"
    )
    try:
        status = head.stream("follow", str(job))
    except KeyboardInterrupt:
        print(f"\nnote: {goes_on}", file=sys.stderr)
        raise
    if status == SSH_FAILED:
        raise RunError(f"the connection to {head.host} was lost. If the head is up, {goes_on}")
    return status
