"""The JSON files of the store. Each states its format; a later release may add entries to a format, but change none."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from jamlab.errors import DamagedFile
from jamlab.files import require_format, to_json, write_atomically

FORMAT = 1


def read_stored(path: Path, required: Iterable[str]) -> dict[str, Any]:
    """A file's entries. One that is no JSON, or lacks a `required` entry, raises `DamagedFile`."""
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        content = None
    if isinstance(content, dict) and "format" in content:
        require_format(content.pop("format"), FORMAT, path)
        if content.keys() >= set(required):
            return content
    raise DamagedFile(f"{path}: is damaged; the command that made it rebuilds it")


def write_stored(path: Path, content: dict[str, Any], indent: int | None = None) -> None:
    """Replace a file in one step, stating the format."""
    write_atomically(path, to_json({"format": FORMAT, **content}, indent))
