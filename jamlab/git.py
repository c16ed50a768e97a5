"""The git commit that a user's code is at, which each trial records."""

import os
import subprocess
from pathlib import Path

COMMIT_VARIABLE = "JAMLAB_GIT_COMMIT"  # of a folder that was sent to a cluster, where it has no .git


def git_commit(folder: Path) -> str | None:
    """The commit of the repository that holds a folder, with `-dirty` if it has changes. None if git cannot tell."""
    sent_along = os.environ.get(COMMIT_VARIABLE)
    if sent_along:
        return sent_along
    # With every tag excluded, `describe` falls back on the commit's hash.
    command = ["git", "--no-optional-locks", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        process = subprocess.run(command, cwd=folder, capture_output=True, timeout=20)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return process.stdout.decode().strip() or None
