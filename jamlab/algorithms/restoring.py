"""Telling whether a checkpoint comes from the environment of the algorithm that it is restored into.

A checkpoint holds copies of its environments, so that a resumed run equals an unbroken one. They may replace an
algorithm's own only if both were the same when they were new. That is seen from a hash of the config's words for the
environment, and one of the new environment itself. A hash that differs for no good reason costs only the episode that
was under way.
"""

import hashlib
import pickle
import random
import types
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
from ray import cloudpickle

# A reset seeds these anew.
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


class Origin(TypedDict, total=False):
    """The hashes. One that is missing is not known."""

    config: str | None
    built: str | None


def config_hash(env: Any, env_config: Mapping[str, Any]) -> str | None:
    """A hash of an RLlib config's `env` and `env_config`."""
    name = getattr(env, "__qualname__", env)
    options = sorted(env_config.items(), key=lambda item: str(item[0]))
    return fingerprint((name, options))


def stored_config_hash(path: Path) -> str | None:
    """The same for the config in a checkpoint's file of constructor arguments, which earlier releases also wrote."""
    with path.open("rb") as stream:
        [config], _ = pickle.load(stream)["ctor_args_and_kwargs"]
    return config_hash(config["env"], config["env_config"])


def fingerprint(value: Any) -> str | None:
    """A hash of all that a pickle of it would hold, which is the same in any process. None if it has no pickle."""
    digest = hashlib.sha256()
    try:
        _SteadyPickler(types.SimpleNamespace(write=digest.update)).dump(value)
    except Exception:  # a user's object may raise anything
        return None
    return digest.hexdigest()


class _SteadyPickler(cloudpickle.Pickler):
    """Leaves out what differs between processes: which strings are one object, the order of sets, ids of classes."""

    def __init__(self, stream: Any) -> None:
        super().__init__(stream)
        self._described: set[int] = set()

    def persistent_id(self, value: Any) -> Any:
        """What is pickled in a value's place, or None for the value itself."""
        if type(value) is str:
            return value.encode(errors="surrogatepass")
        if isinstance(value, _GENERATORS):
            return b"generator"
        if isinstance(value, np.dtype):
            return repr(value).encode()
        if type(value) in (set, frozenset):
            return sorted(value, key=repr)
        if isinstance(value, types.CodeType):
            return [value.co_code, list(value.co_consts), list(value.co_names)]
        if isinstance(value, type | types.FunctionType):
            return self._describe(value)
        return None

    def _describe(self, code: type | types.FunctionType) -> list[Any]:
        """A pickle names what can be imported. Of a script's classes and functions it holds the whole."""
        module = code.__module__ or ""
        name: list[Any] = [module, code.__qualname__]
        is_local = "<" in code.__qualname__  # a lambda, or defined inside a function
        held_whole = module == "__main__" or (is_local and not module.startswith("jamlab."))
        if not held_whole or id(code) in self._described:
            return name
        self._described.add(id(code))

        if isinstance(code, type):
            members = []
            for key, member in sorted(vars(code).items()):
                if callable(member) or not key.startswith("__"):
                    members.append([key, member])
            return [*name, list(code.__bases__), members]
        used_globals = [[key, code.__globals__[key]] for key in code.__code__.co_names if key in code.__globals__]
        cells = [cell.cell_contents for cell in code.__closure__ or ()]
        return [*name, code.__code__, code.__defaults__, used_globals, cells]
