"""A policy as an MLflow model: its exported file, a loader and a signature."""

import platform
import re
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from jamlab.algorithms.policies import POLICY_FILE, StoredPolicy
from jamlab.algorithms.spaces.codec import MASK_KEY
from jamlab.errors import InputError
from jamlab.experiments.spec.environment import spaces_of, trained_env
from jamlab.experiments.store.groups import group_trials, ranked
from jamlab.experiments.store.sweep_folder import SweepFolder
from jamlab.experiments.store.trial_folder import FINISHED, TrialFolder
from jamlab.experiments.tracking import model_loader
from jamlab.files import content_hash, to_json
from jamlab.runtime import tracking
from jamlab.runtime.lineage import models_of
from jamlab.runtime.tracking import Run, Tracker

_POLICY_TAG = "jamlab.policy"  # the hash of its file
_SCORES = ("return", "success")
_THROUGH_JAMLAB = f'''"""This policy cannot be exported, so jamlab opens it, and must be installed."""

from pathlib import Path

from jamlab.algorithms import load_policy

act = load_policy(Path(__file__).with_name("{POLICY_FILE}"), trusted=True)
reset = act.begin
'''


def best_trial(sweep: SweepFolder) -> TrialFolder | None:
    """The seed with the highest return, of the first setting of the closing table."""
    groups = ranked(group_trials(sweep.folders("finals") or sweep.folders("trials")))
    if not groups or not len(groups[0].returns):
        return None
    seeds = zip(groups[0].trials, groups[0].folders, strict=True)
    return max((each for each in seeds if each[0]["status"] == FINISHED), key=lambda each: each[0]["return"])[1]


def policy_hash(checkpoint: Path) -> str:
    return content_hash(_policy_file(checkpoint), 16)


def reserve(tracker: Tracker, checkpoint: Path, run: Run) -> Any:
    """The `LoggedModel` of a policy under its run. A new one has no files until `fill` is called."""
    tags = {_POLICY_TAG: policy_hash(checkpoint)}
    if model := next((each for each in models_of(tracker, run) if tags.items() <= each.tags.items()), None):
        return model
    name, stored = re.sub(r"""[/:.%"']""", "_", run.name), tracker.client.get_run(run.id).data  # as MLflow demands
    params = {key: value for key, value in stored.params.items() if key in ("env.id", "algorithm.id", "steps", "seed")}
    return tracker.client.create_logged_model(run.experiment_id, name, run.id, tags, params, "policy")


def fill(tracker: Tracker, model: Any, checkpoint: Path, load: Callable[[], StoredPolicy]) -> None:
    """Send a model's files and scores, unless it has them."""
    from mlflow.entities import LoggedModelOutput, Metric

    if model.status == "READY":
        return
    client, policy, run_id = tracker.client, load(), model.source_run_id
    with tempfile.TemporaryDirectory() as scratch:
        tracker.files(model.artifact_location).log_artifacts(str(_write(Path(scratch), model, policy, checkpoint)))
    step = policy.about.get("env_steps", 0)
    points = [each for name in _SCORES for each in client.get_metric_history(run_id, name) if each.step == step]
    client.log_batch(run_id, [Metric(each.key, each.value, each.timestamp, step, model.model_id) for each in points])
    client.log_outputs(run_id, [LoggedModelOutput(model.model_id, step)])
    client.finalize_logged_model(model.model_id, "READY")


def register(tracker: Tracker, model: Any, name: str) -> str:
    """Returns the model's version under that name in the registry. One that is there already keeps its version."""
    from mlflow.exceptions import MlflowException

    try:
        tracker.client.create_registered_model(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    versions = [{"name": each.name, "version": each.version} for each in versions_of(tracker, model)]
    if all(each["name"] != name for each in versions):
        source, run_id = model.artifact_location, model.source_run_id
        added = tracker.client.create_model_version(name, source, run_id, model_id=model.model_id)
        versions.append({"name": name, "version": added.version})
    tracker.client.set_logged_model_tags(model.model_id, {"mlflow.modelVersions": to_json(versions)})  # for the UI
    return next(str(each["version"]) for each in versions if each["name"] == name)


def versions_of(tracker: Tracker, model: Any) -> list[Any]:
    """In the registry, under any name."""
    found = tracking.pages(partial(tracker.client.search_model_versions, f"run_id = '{model.source_run_id}'"))
    return [version for version in found if model.model_id in version.source]


def _policy_file(checkpoint: Path) -> Path:
    return checkpoint / POLICY_FILE if checkpoint.is_dir() else checkpoint


def _write(scratch: Path, model: Any, policy: StoredPolicy, checkpoint: Path) -> Path:
    from mlflow import pyfunc
    from mlflow.models import Model

    (folder := scratch / "model" / "policy").mkdir(parents=True)
    shutil.copy(_policy_file(checkpoint), folder / POLICY_FILE)
    try:
        policy.export(folder / "policy.py")
    except InputError:
        (folder / "policy.py").write_text(_THROUGH_JAMLAB)
    signature, layout = _signature(policy)
    (folder / "layout.json").write_text(to_json(layout))
    # Named after its content, so that the models of two releases open in one process.
    loader = f"jamlab_model_{content_hash(Path(model_loader.__file__), 8)}"
    (code := folder.with_name("code")).mkdir()
    shutil.copy(model_loader.__file__, code / f"{loader}.py")
    ids = {"model_uuid": model.model_id, "model_id": model.model_id, "run_id": model.source_run_id}
    description = Model(model.artifact_location, signature=signature, **ids)
    pyfunc.add_to_model(description, loader, folder.name, code.name, python_env="python_env.yaml")
    description.save(str(folder.with_name("MLmodel")))
    _write_requirements(folder.parent)
    return folder.parent


def _write_requirements(folder: Path) -> None:
    """MLflow would work them out in a second process, which takes seconds."""
    from mlflow import __version__

    (folder / "requirements.txt").write_text(f"mlflow=={__version__}\nnumpy=={np.__version__}\n")
    environment = {"python": platform.python_version(), "dependencies": ["-r requirements.txt"]}
    (folder / "python_env.yaml").write_text(to_json(environment | {"build_dependencies": ["pip"]}))


def _signature(policy: StoredPolicy) -> tuple[Any, dict[str, Any]]:
    """Also the layout, from which the loader puts the input's columns together."""
    from mlflow.models import ModelSignature
    from mlflow.types import ParamSchema, ParamSpec, Schema, TensorSpec

    observations, actions = spaces_of(to_json(trained_env(policy.about)))
    columns: dict[str, Space] = {}
    layout = {"observation": _layout(observations, [], columns), "dtype": str(actions.dtype), "shape": actions.shape}
    if (codec := getattr(policy, "codec", None)) and codec.mask == "info":
        layout["info"] = _layout(spaces.Dict({MASK_KEY: spaces.MultiBinary(codec.mask_size)}), [], columns)

    def schema(named: dict[str, Space]) -> Schema:
        lone = named.keys() <= {"observation", "action"} and len(named) == 1
        shapes = {name: (np.dtype(space.dtype), (-1, *(space.shape or ()))) for name, space in named.items()}
        return Schema([TensorSpec(*shape, None if lone else name) for name, shape in shapes.items()])

    memory = None if policy.memoryless else ParamSchema([ParamSpec("reset", "boolean", True)])
    return ModelSignature(schema(columns), schema({"action": actions}), memory), layout


def _layout(space: Space, path: list[str], columns: dict[str, Space]) -> Any:
    if isinstance(space, spaces.Dict):
        return {"items": [[key, _layout(part, [*path, str(key)], columns)] for key, part in space.items()]}
    if isinstance(space, spaces.Tuple):
        return [_layout(part, [*path, str(index)], columns) for index, part in enumerate(space)]
    if space.shape is None:
        raise InputError(f"a model's signature cannot describe the observation {space}")
    columns[name := ".".join(path) or "observation"] = space
    return name
