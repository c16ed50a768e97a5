"""Getting the user's code and data to each process of a sweep, remote env runners included, with no shared folder.

The driver leaves a bundle in Ray's key-value store. Ray calls `arrive` in every worker, before it unpickles anything.
"""

import os
import pickle
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from filelock import FileLock
from ray.experimental import internal_kv

from jamlab.experiments.spec.code.bundle import Bundle, moved
from jamlab.experiments.spec.code.loading import SnapshotFinder
from jamlab.experiments.spec.imports import look_in
from jamlab.experiments.spec.trial import TrialSpec
from jamlab.runtime.collector import collect_rarely
from jamlab.runtime.ray_session import scratch_folder

_KEY_VARIABLE, _NAMESPACE = "JAMLAB_BUNDLE", "jamlab"

_copy: tuple[Bundle, Path] | None = None  # in a worker whose host lacks the driver's files


@contextmanager
def shipped(bundle: Bundle, contents: dict[str, bytes]) -> Iterator[str]:
    """Meanwhile, the workers that Tune starts, and the actors that they start, get this bundle. Gives its key."""
    from ray._private.ray_constants import WORKER_PROCESS_SETUP_HOOK_ENV_VAR
    from ray.tune.execution import class_cache

    key, usual = uuid.uuid4().hex, class_cache.DEFAULT_ENV_VARS
    for name, content in {"bundle": pickle.dumps(bundle), **contents}.items():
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
    bundle, root = _settle(os.environ[_KEY_VARIABLE])
    _copy = (bundle, root) if root else None
    os.chdir(moved(bundle.working_folder, root))
    look_in(bundle.search_path(root))
    modules = {name: replace(module, path=moved(module.path, root)) for name, module in bundle.modules.items()}
    sys.meta_path.insert(0, SnapshotFinder(modules))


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


def _settle(key: str) -> tuple[Bundle, Path | None]:
    """The bundle, and the root of its copy if this host needs one. The host's first process decides for all."""

    def fetch(name: str) -> bytes:
        return internal_kv._internal_kv_get(f"{key}/{name}", namespace=_NAMESPACE)

    bundle: Bundle = pickle.loads(fetch("bundle"))
    (folder := Path(scratch_folder()) / "jamlab").mkdir(exist_ok=True)
    root, decision = folder / bundle.digest, folder / f"{key}.copied"
    with FileLock(folder / f"{bundle.digest}.lock"):
        if not decision.exists():
            if needed := bundle.needs_copy():
                bundle.unpack(root, fetch)
            decision.write_text("yes" * needed)
        return bundle, root if decision.read_text() else None
