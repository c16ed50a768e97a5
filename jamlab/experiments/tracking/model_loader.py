"""Opens a jamlab policy for `mlflow.pyfunc.load_model`. It is copied into each model, and needs NumPy alone.

A model's folder has `policy.py`, with the functions `act` and `reset`, and `layout.json`, which says how the input's
columns make up an observation.
"""

import json
import runpy
from pathlib import Path
from typing import Any

import numpy as np


class PolicyModel:
    """One action for each row. For a policy with memory, the rows are the steps of one episode."""

    def __init__(self, folder: Path) -> None:
        self._policy = runpy.run_path(str(folder / "policy.py"))
        self._layout = json.loads((folder / "layout.json").read_text())

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> Any:
        """The actions for an array of observations, or for a dictionary with an array for each of their parts."""
        columns = model_input if isinstance(model_input, dict) else {"observation": np.asarray(model_input)}
        lengths = {len(column) for column in columns.values()}
        if len(lengths) > 1:
            raise ValueError("the parts of the observations differ in their number of rows")
        if params and params.get("reset"):
            self._policy["reset"]()
        # `info` is passed only if it holds the action mask.
        parts = [self._layout[name] for name in ("observation", "info") if name in self._layout]
        actions = []
        for row in range(lengths.pop()):
            arguments = [_row(part, columns, row) for part in parts]
            actions.append(self._policy["act"](*arguments))
        return np.array(actions, self._layout["dtype"]).reshape(-1, *self._layout["shape"])


def _row(part: Any, columns: dict[str, Any], row: int) -> Any:
    """`part` is a column's name, a list for a tuple, or the `items` of a dictionary."""
    if isinstance(part, str):
        return columns[part][row]
    if isinstance(part, list):
        return tuple(_row(inner, columns, row) for inner in part)
    return {key: _row(inner, columns, row) for key, inner in part["items"]}


def _load_pyfunc(path: str) -> PolicyModel:
    """MLflow calls the function of this name."""
    return PolicyModel(Path(path))
