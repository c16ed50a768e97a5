"""The numbers behind a report, one observation to a row, for CSV files and DataFrames alike."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from jamlab.experiments.reporting.sweeps import Setting, Sweeps
from jamlab.experiments.spec.labels import value_text
from jamlab.experiments.store.trial_folder import flat_scores
from jamlab.tracking.connection import flatten

Tidy = tuple[list[str], Iterable[Sequence[Any]]]
NAME = "setting"


def trials(sweeps: Sweeps, without: Sequence[str] = ()) -> Tidy:
    """A row for each trial."""
    flat = [(setting, flat_scores(trial)) for setting, trial, _ in sweeps.trials()]
    names = list(dict.fromkeys(key for _, trial in flat for key in trial if key not in ("params", *without)))
    return _tidy(sweeps.everything, names, ((setting, map(trial.get, names)) for setting, trial in flat))


def curves(sweeps: Sweeps) -> Tidy:
    """A row for each trial and scored step."""
    points = [(setting, trial["seed"], folder.record()["curve"]) for setting, trial, folder in sweeps.trials()]
    found: dict[str, Any] = {"step": None, "return": None} if not any(curve for *_, curve in points) else {}
    for row in (row for *_, curve in points for row in curve):
        found |= row
    names = [name for name in found if name != "time"]
    rows = ((setting, (seed, *map(row.get, names))) for setting, seed, curve in points for row in curve)
    return _tidy(sweeps.everything, ["seed", *names], rows)


def groups(settings: Sequence[Setting]) -> Tidy:
    """A row for each setting: the closing table, with a column for each number."""
    flat = [flatten(flat_scores(setting.summary | {"params": None})) for setting in settings]
    for each in flat:
        each["algorithm_id"] = each.pop("algorithm")  # `algorithm` may be a varied key
        each["algorithm_versions"] = ", ".join(each.pop("algorithm_versions"))
    names = list(dict.fromkeys(key for each in flat for key in each if key != "params"))
    return _tidy(settings, names, ((s, map(each.get, names)) for s, each in zip(settings, flat, strict=True)))


def bands(settings: Sequence[Setting]) -> Tidy:
    """A row for each setting and point of its learning curve."""

    def points(setting: Setting) -> Iterator[tuple[Setting, list[Any]]]:
        steps, middle, low, high, seeds = setting.band
        for step, *values in zip(steps.tolist(), middle.tolist(), low.tolist(), high.tolist(), strict=True):
            yield setting, [step, *(values if seeds > 1 else (values[0], None, None)), seeds]

    return _tidy(settings, ["step", "iqm", "low", "high", "seeds"], (row for s in settings for row in points(s)))


def policies(shown: Sequence[tuple[Setting, int, list[dict[str, Any]]]]) -> Tidy:
    """A row for each setting, with the seed that stands for it, and each row of its policy's description."""
    names = list(dict.fromkeys(name for *_, rows in shown for row in rows for name in row))
    cells = ((setting, (seed, *map(row.get, names))) for setting, seed, rows in shown for row in rows)
    return _tidy([setting for setting, *_ in shown], ["seed", *names], cells)


def _tidy(settings: Sequence[Setting], names: list[str], rows: Iterable[tuple[Setting, Iterable[Any]]]) -> Tidy:
    """Each row begins with the varied keys, and ends with the setting's name."""
    keys = list(dict.fromkeys(key for setting in settings for key in setting.group.params))
    values = {setting: [_cell(setting.group.params, key) for key in keys] for setting in settings}
    return [*keys, *names, NAME], ([*values[setting], *cells, setting.name] for setting, cells in rows)


def _cell(params: dict[str, Any], key: str) -> Any:
    return (
        None if key not in params else params[key] if isinstance(params[key], int | float) else value_text(params[key])
    )
