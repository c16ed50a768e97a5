"""Getting the user's code and data to each process of a sweep, remote env runners included, with no shared folder.

The driver leaves a bundle in Ray's key-value store. Ray calls `arrive` in every worker, before it unpickles anything.
What the user's code reads there comes back the same way, ahead of any result that rests on it.
"""

import itertools
import os
import pickle
import platform
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import ray
from filelock import FileLock
from ray.experimental import internal_kv

from jamlab.experiments.spec.code.bundle import Bundle, moved
from jamlab.experiments.spec.code.file_audit import VARIABLE, Reading, Source, Watch
from jamlab.experiments.spec.code.importer import SnapshotFinder
from jamlab.experiments.spec.code.inputs import Inputs
from jamlab.experiments.spec.trial import TrialSpec
from jamlab.experiments.spec.user_modules import look_in
from jamlab.garbage_collection import collect_rarely
from jamlab.runtime.ray_session import is_private, scratch_folder, variables_changed_since_start

_KEY_VARIABLE, _NAMESPACE = "JAMLAB_BUNDLE", "jamlab"

_copy: tuple[Bundle, Path] | None = None  # in a worker whose host lacks the driver's files


@dataclass(frozen=True)
class _Surroundings:
    """What the driver's process has, beside files, that the user's code may read."""

    variables: dict[str, str | None]  # None takes one away
    fallbacks: dict[str, str]  # variables for a host that has none of the name
    out: Path | None  # the output folder, if there is any code of the user's to watch


@contextmanager
def shipped(bundle: Bundle, contents: dict[str, bytes], inputs: Inputs) -> Iterator[str]:
    """Meanwhile, the workers that Tune starts, and the actors that they start, get this bundle. Gives its key."""
    from ray._private.ray_constants import WORKER_PROCESS_SETUP_HOOK_ENV_VAR
    from ray.tune.execution import class_cache

    key, usual = uuid.uuid4().hex, class_cache.DEFAULT_ENV_VARS
    surroundings = _Surroundings(
        variables_changed_since_start() if is_private() else {},
        {name: os.environ[name] for name in inputs.read_here(VARIABLE) if name in os.environ},
        inputs.out if inputs.in_use else None,
    )
    entries = {"bundle": pickle.dumps(bundle), "surroundings": pickle.dumps(surroundings), **contents}
    for name, content in entries.items():
        internal_kv._internal_kv_put(f"{key}/{name}", content, namespace=_NAMESPACE)
    # Tune takes no runtime environment for its actors, and that of the job is fixed once Ray is joined.
    hook = {WORKER_PROCESS_SETUP_HOOK_ENV_VAR: f"{__name__}.arrive", _KEY_VARIABLE: key, "RAY_CHDIR_TO_TRIAL_DIR": "0"}
    class_cache.DEFAULT_ENV_VARS = usual | hook
    try:
        yield key
    finally:
        class_cache.DEFAULT_ENV_VARS = usual
        internal_kv._internal_kv_del(f"{key}/", del_by_prefix=True, namespace=_NAMESPACE)


def prepare_host(key: str) -> str | None:
    """Returns what keeps this host from running the bundle, if anything."""
    bundle, _ = _settle(key)
    return bundle.problem()


def arrive() -> None:
    global _copy
    collect_rarely()
    key = os.environ[_KEY_VARIABLE]
    bundle, root = _settle(key)
    _copy = (bundle, root) if root else None
    os.chdir(moved(bundle.working_folder, root))
    look_in(bundle.search_path(root))
    modules = {name: replace(module, path=moved(module.path, root)) for name, module in bundle.modules.items()}
    sys.meta_path.insert(0, SnapshotFinder(modules))
    surroundings: _Surroundings = pickle.loads(_fetch(key, "surroundings"))
    for name, value in surroundings.variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    for name, value in surroundings.fallbacks.items():
        os.environ.setdefault(name, value)
    if surroundings.out:
        sender = partial(_send_reading, f"{key}/read/{uuid.uuid4().hex}", itertools.count())
        Watch(surroundings.out, sender, modules).__enter__()  # for as long as the process lives


def admit_readings(key: str, inputs: Inputs) -> None:
    """In the driver: hand over what the workers have read since the last call."""
    if not inputs.in_use:
        return
    readings, here = [], ray.get_runtime_context().get_node_id()
    for name in sorted(internal_kv._internal_kv_list(f"{key}/read/", namespace=_NAMESPACE)):
        reading, node, host = pickle.loads(internal_kv._internal_kv_get(name, namespace=_NAMESPACE))
        internal_kv._internal_kv_del(name, namespace=_NAMESPACE)
        readings.append((reading, None if node == here else host))
    inputs.admit(readings)


def _send_reading(prefix: str, numbers: Iterator[int], reading: Reading) -> None:
    source = Source(reading.source.kind, on_the_driver(reading.source.name))
    content = pickle.dumps((reading._replace(source=source), ray.get_runtime_context().get_node_id(), platform.node()))
    internal_kv._internal_kv_put(f"{prefix}/{next(numbers):012}", content, namespace=_NAMESPACE)


def on_this_host(spec: TrialSpec) -> TrialSpec:
    """The trial, with the paths under which this process finds its data files."""
    if not _copy:
        return spec
    bundle, root = _copy
    sections = {"env": spec.env, "algorithm": spec.algorithm, "evaluate_on": spec.evaluate_on}
    return replace(spec, **bundle.relocated(sections, root))


def on_the_driver(path: str) -> str:
    """What the driver calls a path of this process."""
    return (path.removeprefix(str(_copy[1])) or "/") if _copy else path


def _fetch(key: str, name: str) -> bytes:
    return internal_kv._internal_kv_get(f"{key}/{name}", namespace=_NAMESPACE)


def _settle(key: str) -> tuple[Bundle, Path | None]:
    """The bundle, and the root of its copy if this host needs one. The host's first process decides for all."""
    fetch = partial(_fetch, key)
    bundle: Bundle = pickle.loads(fetch("bundle"))
    (folder := Path(scratch_folder()) / "jamlab").mkdir(exist_ok=True)
    root, decision = folder / bundle.digest, folder / f"{key}.copied"
    with FileLock(folder / f"{bundle.digest}.lock"):
        if not decision.exists():
            if needed := bundle.needs_copy():
                bundle.unpack(root, fetch)
            decision.write_text("yes" * needed)
        return bundle, root if decision.read_text() else None
