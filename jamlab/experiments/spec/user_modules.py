"""Finding a user's modules again: in a worker, and when a saved policy is opened from another folder."""

import importlib
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import gymnasium

from jamlab.envs.registry import REGISTRATIONS, evaluator_class, registered_id
from jamlab.errors import InputError
from jamlab.experiments.spec.code.importer import reload_if_edited
from jamlab.experiments.spec.code.modules import closure
from jamlab.notices import notify

_added: list[str] = []


def look_in(folders: Iterable[Path | str]) -> None:
    """Let `module:Name` name a module in these folders: after the installed ones, and before an earlier call's."""
    order = [
        folder for folder in dict.fromkeys([*map(str, folders), *_added]) if folder in _added or folder not in sys.path
    ]
    sys.path[:] = [folder for folder in sys.path if folder not in _added] + order
    _added[:] = order
    importlib.invalidate_caches()


def pack_registrations(env_ids: Iterable[str]) -> bytes:
    """What this process has registered for these environments, also from a script that no worker imports."""
    from ray import cloudpickle

    names = {env_id: registered_id(env_id) for env_id in env_ids}
    specs = {name: gymnasium.registry[name] for env_id, name in names.items() if ":" not in env_id}
    return cloudpickle.dumps((list(names), specs, {n: REGISTRATIONS[n] for n in names.values() if n in REGISTRATIONS}))


def unpack_registrations(packed: bytes) -> None:
    from ray import cloudpickle

    env_ids, specs, registrations = cloudpickle.loads(packed)
    for env_id in env_ids:
        registered_id(env_id)  # first, or its module would undo a script's registration
    gymnasium.registry.update(specs)
    REGISTRATIONS.update(registrations)


def imports_of(env_id: str, wrappers: Iterable[Mapping[str, Any]] = ()) -> dict[str, Any]:
    """What a saved policy notes, so that `import_again` finds its environment, wrappers and evaluator."""
    name = registered_id(env_id)
    entry = gymnasium.registry[name].entry_point
    named = [
        env_id.rpartition(":")[0],
        entry.partition(":")[0] if isinstance(entry, str) else getattr(entry, "__module__", ""),
        REGISTRATIONS[name].module if name in REGISTRATIONS else "",
        *(wrapper["id"].partition(":")[0] for wrapper in wrappers),
    ]
    folders = {
        module: folder
        for module in named
        if module.partition(".")[0] not in ("", "__main__", "jamlab", "gymnasium") and (folder := _folder_of(module))
    }
    return {"modules": folders, "evaluator": evaluator_class(env_id).__qualname__}


def import_again(env_id: str, imports: Mapping[str, Any] | None) -> None:
    """Import what `imports_of` noted: from the working folder if it is there, else from where it was."""
    modules = imports["modules"] if imports else {}
    look_in([Path.cwd(), *(folder for folder in modules.values() if Path(folder).is_dir())])
    reload_if_edited(found := closure(modules))
    trained = imports.get("code", {}) if imports else {}
    if edited := [each.file_name for each in found.values() if trained.get(each.file_name, each.digest) != each.digest]:
        notify(f"{', '.join(edited)} changed since the policy was trained; it plays the code as it is now.")
    for module, folder in modules.items():
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise InputError(
                f"{env_id} needs the module {module}, which was in {folder} ({error}); "
                "run this from the folder that has it, or add that folder to PYTHONPATH"
            ) from None
    if imports and imports["evaluator"] != "Evaluator" and registered_id(env_id) not in REGISTRATIONS:
        raise InputError(
            f"the policy was scored by {imports['evaluator']}, which is not registered for {env_id} here; "
            "call register_evaluator first, or in the module that registers the environment"
        )


def _folder_of(module: str) -> str | None:
    """The entry of `sys.path` that a loaded module came from."""
    file = getattr(sys.modules.get(module), "__file__", None)
    return str(Path(file).parents[module.count(".") + (Path(file).stem == "__init__")]) if file else None
