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
from typing import NamedTuple

import ray
from filelock import FileLock

from jamlab.experiments.spec.code.bundle import Bundle, moved
from jamlab.experiments.spec.code.file_audit import VARIABLE, Reading, Source, Watch
from jamlab.experiments.spec.code.importer import SnapshotFinder
from jamlab.experiments.spec.code.inputs import Inputs
from jamlab.experiments.spec.trial import TrialSpec
from jamlab.experiments.spec.user_modules import look_in
from jamlab.garbage_collection import collect_rarely
from jamlab.runtime import ray_internals
from jamlab.runtime.ray_session import is_private, scratch_folder, set_variables, variables_changed_since_start

_KEY_VARIABLE = "JAMLAB_BUNDLE"  # tells a worker under which key its bundle is stored


class _Copy(NamedTuple):
    """A bundle, unpacked under `root` on a host that lacks the driver's files."""

    bundle: Bundle
    root: Path


_copy: _Copy | None = None  # of this worker


@dataclass(frozen=True)
class _Surroundings:
    """What the driver's process has, beside files, that the user's code may read."""

    variables: dict[str, str | None]  # None takes one away
    fallbacks: dict[str, str]  # variables for a host that has none of the name
    out: Path | None  # the output folder, if there is any code of the user's to watch


# In the driver


@contextmanager
def shipped(bundle: Bundle, contents: dict[str, bytes], inputs: Inputs) -> Iterator[str]:
    """Meanwhile, the workers that Tune starts, and the actors that they start, get this bundle. Gives its key."""
    key = uuid.uuid4().hex
    surroundings = _Surroundings(
        variables=variables_changed_since_start() if is_private() else {},
        fallbacks={name: os.environ[name] for name in inputs.read_here(VARIABLE) if name in os.environ},
        out=inputs.out if inputs.in_use else None,
    )
    entries = {"bundle": pickle.dumps(bundle), "surroundings": pickle.dumps(surroundings), **contents}
    for name, content in entries.items():
        ray_internals.kv_put(f"{key}/{name}", content)
    variables = {_KEY_VARIABLE: key, "RAY_CHDIR_TO_TRIAL_DIR": "0"}
    try:
        with ray_internals.tune_actors_set_up(f"{__name__}.arrive", variables):
            yield key
    finally:
        ray_internals.kv_delete(f"{key}/", as_prefix=True)


def admit_readings(key: str, inputs: Inputs) -> None:
    """Hand to `inputs` what the workers have read since the last call."""
    if not inputs.in_use:
        return
    this_node = ray.get_runtime_context().get_node_id()
    readings = []
    for name in ray_internals.kv_keys(f"{key}/read/"):
        reading, node, host = pickle.loads(ray_internals.kv_get(name))
        ray_internals.kv_delete(name)
        other_host = None if node == this_node else host
        readings.append((reading, other_host))
    inputs.admit(readings)


# On the hosts


def prepare_host(key: str) -> str | None:
    """Returns what keeps this host from running the bundle, if anything."""
    bundle, _ = _unpack_if_needed(key)
    return bundle.problem()


def arrive() -> None:
    """Give a new worker the driver's working folder, modules and variables, and watch what the user's code reads."""
    global _copy
    collect_rarely()
    key = os.environ[_KEY_VARIABLE]
    bundle, root = _unpack_if_needed(key)
    _copy = _Copy(bundle, root) if root else None

    os.chdir(moved(bundle.working_folder, root))
    look_in(bundle.search_path(root))
    modules = {name: replace(module, path=moved(module.path, root)) for name, module in bundle.modules.items()}
    sys.meta_path.insert(0, SnapshotFinder(modules))

    surroundings: _Surroundings = pickle.loads(_fetch(key, "surroundings"))
    set_variables(surroundings.variables)
    for name, value in surroundings.fallbacks.items():
        os.environ.setdefault(name, value)
    if surroundings.out:
        send = partial(_send_reading, f"{key}/read/{uuid.uuid4().hex}", itertools.count())
        Watch(surroundings.out, send, modules).__enter__()  # for as long as the process lives


def on_this_host(spec: TrialSpec) -> TrialSpec:
    """The trial, with the paths under which this process finds its data files."""
    if _copy is None:
        return spec
    sections = {"env": spec.env, "algorithm": spec.algorithm, "evaluate_on": spec.evaluate_on}
    return replace(spec, **_copy.bundle.relocated(sections, _copy.root))


def on_the_driver(path: str) -> str:
    """What the driver calls a path of this process."""
    if _copy is None:
        return path
    return path.removeprefix(str(_copy.root)) or "/"


def _send_reading(prefix: str, numbers: Iterator[int], reading: Reading) -> None:
    source = Source(reading.source.kind, on_the_driver(reading.source.name))
    node = ray.get_runtime_context().get_node_id()
    content = pickle.dumps((reading._replace(source=source), node, platform.node()))
    ray_internals.kv_put(f"{prefix}/{next(numbers):012}", content)  # the keys sort in the order of reading


def _fetch(key: str, name: str) -> bytes:
    return ray_internals.kv_get(f"{key}/{name}")


def _unpack_if_needed(key: str) -> tuple[Bundle, Path | None]:
    """The bundle, and the root of its copy if this host needs one. The host's first process decides for all."""
    bundle: Bundle = pickle.loads(_fetch(key, "bundle"))
    folder = Path(scratch_folder()) / "jamlab"
    folder.mkdir(exist_ok=True)
    root = folder / bundle.digest
    decision = folder / f"{key}.copied"
    with FileLock(folder / f"{bundle.digest}.lock"):
        if not decision.exists():
            if bundle.needs_copy():
                bundle.unpack(root, partial(_fetch, key))
                decision.write_text("yes")
            else:
                decision.write_text("no")
        is_copied = decision.read_text() == "yes"
    return bundle, root if is_copied else None
