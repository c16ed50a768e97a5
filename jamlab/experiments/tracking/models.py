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
from jamlab.tracking import connection
from jamlab.tracking.connection import Run, Tracker
from jamlab.tracking.result_runs import models_of

POLICY_TAG = "jamlab.policy"  # the hash of its file
_PARAMS, _SCORES = ("env.id", "algorithm.id", "steps", "seed"), ("return", "success")  # those of its run that it shows
_DATA = "policy"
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


def log(tracker: Tracker, checkpoint: Path, run: Run, load: Callable[[], StoredPolicy]) -> Any:
    """The `LoggedModel` of a policy under its run. One that is there already is completed, if need be."""
    from mlflow.entities import LoggedModelOutput, Metric
    from mlflow.exceptions import MlflowException

    client, tags = tracker.client, {POLICY_TAG: policy_hash(checkpoint)}
    model = next((each for each in models_of(tracker, run) if tags.items() <= each.tags.items()), None)
    if model and model.status == "READY":
        return model
    signature, layout = _signature(policy := load())
    if model is None:
        params = {key: value for key, value in client.get_run(run.id).data.params.items() if key in _PARAMS}
        name = re.sub(r"""[/:.%"']""", "_", run.name)  # as MLflow demands
        try:
            model = client.create_logged_model(run.experiment_id, name, run.id, tags, params, "policy")
        except MlflowException as error:
            if error.error_code != "ENDPOINT_NOT_FOUND":
                raise
            raise InputError("MLFLOW_TRACKING_URI: models need a server of MLflow 3 or later") from None
    with tempfile.TemporaryDirectory() as scratch:
        _write_policy(Path(scratch, _DATA), policy, checkpoint, layout)
        _write_description(Path(scratch), model, signature)
        tracker.files(model.artifact_location).log_artifacts(scratch)
    step = policy.about.get("env_steps", 0)
    points = [each for score in _SCORES for each in client.get_metric_history(run.id, score) if each.step == step]
    client.log_batch(run.id, [Metric(each.key, each.value, each.timestamp, step, model.model_id) for each in points])
    client.log_outputs(run.id, [LoggedModelOutput(model.model_id, step)])
    return client.finalize_logged_model(model.model_id, "READY")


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
    found = connection.pages(partial(tracker.client.search_model_versions, f"run_id = '{model.source_run_id}'"))
    return [version for version in found if model.model_id in source_of(tracker, version)]


def source_of(tracker: Tracker, version: Any) -> str:
    """Where a version's files are. That of a promoted one names only the version that it was copied from."""
    if version.source.startswith("models:"):
        return tracker.client.get_model_version_download_uri(version.name, version.version)
    return version.source


def model_files(folder: Path) -> list[Path]:
    """What `log` wrote in a model's folder."""
    data = [folder / _DATA / name for name in (POLICY_FILE, "layout.json", "policy.py")]
    described = [folder / name for name in ("requirements.txt", "python_env.yaml", "MLmodel")]
    return [*data, *folder.glob("code/**/jamlab_model_*.py*"), *described]


def _policy_file(checkpoint: Path) -> Path:
    return checkpoint / POLICY_FILE if checkpoint.is_dir() else checkpoint


def _write_policy(folder: Path, policy: StoredPolicy, checkpoint: Path, layout: dict[str, Any]) -> None:
    folder.mkdir()
    shutil.copy(_policy_file(checkpoint), folder / POLICY_FILE)
    (folder / "layout.json").write_text(to_json(layout))
    try:
        policy.export(folder / "policy.py")
    except InputError:
        (folder / "policy.py").write_text(_THROUGH_JAMLAB)


def _write_description(folder: Path, model: Any, signature: Any) -> None:
    """What `pyfunc.save_model` would write, but for the project files that it takes from the working folder."""
    from mlflow import __version__, pyfunc
    from mlflow.models import Model

    # Named after its content, so that the models of two releases open in one process.
    loader = f"jamlab_model_{content_hash(Path(model_loader.__file__), 8)}"
    (folder / "code").mkdir()
    shutil.copy(model_loader.__file__, folder / "code" / f"{loader}.py")
    ids = {"model_uuid": model.model_id, "model_id": model.model_id, "run_id": model.source_run_id}
    description = Model(model.artifact_location, signature=signature, **ids)
    pyfunc.add_to_model(description, loader, _DATA, "code", python_env="python_env.yaml")
    description.save(str(folder / "MLmodel"))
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
    codec = getattr(policy, "codec", None)
    if getattr(codec or policy, "mask", None) == "info":
        size = codec.mask_size if codec else spaces.flatdim(actions)
        layout["info"] = _layout(spaces.Dict({MASK_KEY: spaces.MultiBinary(size)}), [], columns)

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
