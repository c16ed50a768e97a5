"""What MLflow is told about a trial and a sweep: parameters, tags, metric points and descriptions."""

import colorsys
from collections.abc import Mapping, Sequence
from typing import Any

from jamlab.experiments.spec.labels import label
from jamlab.experiments.spec.trial import TrialSpec
from jamlab.experiments.store.trial_folder import FAILED, FINISHED, flat_scores, made_with
from jamlab.files import content_hash
from jamlab.settings import merged
from jamlab.tracking.connection import Point, flatten
from jamlab.tracking.result_runs import TRIAL_TAG

_GOLDEN_TURN = (3 - 5**0.5) / 2  # hues this far apart stay well spread, however many there are


def trial_params(spec: TrialSpec) -> dict[str, Any]:
    """Every resolved setting. Of a held-out condition, those in which it differs from training."""
    sections = {name: merged(spec.defaults.get(name, {}), getattr(spec, name)) for name in ("env", "algorithm")}
    trained = flatten(spec.env)
    conditions = {
        f"evaluate_on.{name}.{key}": value
        for name, env in spec.evaluate_on.items()
        for key, value in flatten(env).items()
        if key not in trained or trained[key] != value
    }
    return sections | conditions | {"steps": spec.steps, "score_every": spec.score_every, "seed": spec.seed}


def trial_tags(spec: TrialSpec, record: dict[str, Any]) -> dict[str, str]:
    code = made_with(record)[-1]
    tags = {
        TRIAL_TAG: spec.key,
        "jamlab.restarted": record.get("restarted"),
        "jamlab.code": code.get("code"),
        "version.algorithm": code["algorithm_version"],
        "mlflow.source.git.commit": code.get("git_commit"),
    }
    tags |= {f"version.{package}": version for package, version in record.get("versions", {}).items()}
    return {name: value for name, value in tags.items() if value}


def setting_name(spec: TrialSpec, sweep_id: str) -> str:
    """The same for all seeds. The hash keeps it apart from its namesakes in other sweeps, and at other lengths."""
    return f"{label(spec.params)[:200] or 'all defaults'} ({content_hash([sweep_id, spec.steps, spec.params], 4)})"


def colour(number: int) -> str:
    shades = colorsys.hls_to_rgb((0.58 + number * _GOLDEN_TURN) % 1, (0.42, 0.55, 0.32)[number % 3], 0.7)
    return "#" + "".join(f"{round(255 * shade):02x}" for shade in shades)


def trial_points(record: dict[str, Any], first: int) -> list[Point]:
    """From row `first` of the curve on, with the final scores of a finished trial."""
    rows = record["curve"][first:]
    if record["status"] == FINISHED:
        last = record["curve"][-1]
        finals = {key: value for key, value in flat_scores(record["scores"]).items() if key not in last}
        rows = [*rows, {"step": last["step"], "time": last["time"], "train_seconds": record["train_seconds"], **finals}]
    return [
        (name, float(value), row["time"], row["step"])
        for row in rows
        for name, value in row.items()
        if name not in ("step", "time") and value is not None and not isinstance(value, bool | str)
    ]


def sweep_metrics(best: Mapping[str, Any], statuses: Sequence[str]) -> dict[str, float]:
    """`best` is the first row of the closing table."""
    metrics = {"trials": len(statuses), "failed_trials": statuses.count(FAILED), "best_iqm": best["iqm"]}
    for name, scores in best.get("evaluations", {}).items():
        metrics |= {f"{name}.best_{key}": scores[key] for key in ("iqm", "low", "high", "yardstick_return")}
    return {name: value for name, value in metrics.items() if value is not None}
