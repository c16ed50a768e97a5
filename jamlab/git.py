"""The commit that a user's code is at."""

import os
import subprocess
from pathlib import Path

COMMIT_VARIABLE = "JAMLAB_GIT_COMMIT"  # of a folder that was sent to a cluster, where it has no .git


def git_commit(folder: Path) -> str | None:
    """Of the repository that holds a folder, with `-dirty` if it has uncommitted changes."""
    if given := os.environ.get(COMMIT_VARIABLE):
        return given
    command = ["git", "--no-optional-locks", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, timeout=20)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return done.stdout.decode().strip() or None
