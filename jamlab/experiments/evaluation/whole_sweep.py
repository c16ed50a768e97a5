"""`evaluate` on a sweep's folder: every finished trial under each condition, with intervals over seeds."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from jamlab import __version__
from jamlab.envs import make_evaluator
from jamlab.errors import InputError
from jamlab.experiments.evaluation.missions import DEFAULT_RUNS, Course, check_sizes, mission_rows
from jamlab.experiments.evaluation.mlflow_runs import log_sweep_evaluation, options_given
from jamlab.experiments.evaluation.policy_under_test import PolicyUnderTest, load_policy_under_test
from jamlab.experiments.evaluation.sentences import by_condition
from jamlab.experiments.evaluation.single_policy import Ranges, is_sweep, parse_ranges
from jamlab.experiments.reporting.sweeps import Setting, Sweeps
from jamlab.experiments.run.scores import forget_evaluators, later_phases, yardstick_entries
from jamlab.experiments.spec.conditions import changed_env
from jamlab.experiments.spec.labels import value_text
from jamlab.experiments.spec.overrides import Overrides, parse_overrides
from jamlab.experiments.spec.sections import split_id
from jamlab.experiments.store.groups import over_seeds
from jamlab.experiments.store.sweep_folder import SweepFolder
from jamlab.experiments.store.trial_folder import FINISHED
from jamlab.experiments.types import SweepEvaluation
from jamlab.files import content_hash, to_json, user_path, write_atomically
from jamlab.pages.spreadsheet import write_csv
from jamlab.progress import counted
from jamlab.tracking.connection import make_output_folder

SWEEP_EVALUATION_FORMAT = 1
_COLUMNS = ("iqm", "low", "high", "success", "yardstick", "yardstick_return", "regret", "time_to_recover")

Conditions = dict[str, list[dict[str, Any]]]  # by name, the environments that are averaged


def evaluate_sweep(
    folder: str | Path,
    overrides: Overrides = None,
    *,
    over: Ranges = None,
    robustness: bool = False,
    pool: bool = False,
    missions: int | None = None,
    runs: int | None = None,
    trusted: bool = False,
    out: str | Path = "runs",
    track: bool = True,
) -> SweepEvaluation:
    """Score every finished trial of a sweep. Without other conditions, where it was trained and under `evaluate_on`.

    Args:
        folder: The sweep's folder. Of a search, the finalists are scored.
        overrides: Changes to the environment: dotted keys that start with `env.`, or `KEY=VALUE` texts.
        over: Environment keys with their values, or `KEY=A,B,C` texts. Each key is varied alone.
        robustness: Also vary the keys that the environment's evaluator names.
        pool: Average over the values of each varied key.
        missions: Fly this many missions in a row. A seed's score is then the mean of the last 10.
        runs: How many such runs each seed flies; 32 by default.
        trusted: Open policies that are pickles, which can run code.
        out: The output folder, for the report and its tables.
        track: Whether to log to MLflow.

    Returns:
        What `jamlab evaluate --json` prints for a sweep.
    """
    check_sizes(missions, runs)
    if pool and not (over or robustness):
        raise InputError("pool: needs a key to average over; give --over KEY=A,B,C")
    if not is_sweep(folder):
        raise InputError(f"{folder}: is not a sweep's folder")
    forget_evaluators()
    sweep, changes = SweepFolder.open(user_path(folder)), parse_overrides(overrides)
    over = over if isinstance(over, Mapping) else list(over or ())
    plans = []
    for setting in Sweeps([sweep]).settings if sweep.manifest["trials"] else ():
        if finished := [each for each in setting.group.folders if each.record()["status"] == FINISHED]:
            policies = [load_policy_under_test(each.path, trusted=trusted) for each in finished]
            ranges = parse_ranges(policies[0].env["id"], over, robustness)
            conditions = _conditions(policies[0].env, finished[0].spec().evaluate_on, changes, ranges, pool)
            if not missions:
                conditions = _with_later_phases(conditions)
            for env in (env for envs in conditions.values() for env in envs):
                policies[0].bind(env)  # refuses a condition that the policy cannot play, before any is scored
            plans.append((setting, policies, conditions))
    if not plans:
        raise InputError(f"{folder}: has no finished trial")
    make_output_folder(out)
    run = (missions, runs or DEFAULT_RUNS) if missions else None
    rows = [_row(*plan, run) for plan in counted(plans, "settings")] + (
        _learning_baselines(*plans[0][1:], run) if run else []
    )
    result = {"sweep": sweep.path.resolve().name, "groups": rows}
    result |= _save(result, changes, user_path(out))
    asked = changes | options_given(over=over, robustness=robustness, pool=pool, missions=missions, runs=runs)
    run_id = log_sweep_evaluation(out, result, sweep.manifest["id"], asked) if track else None
    return cast(SweepEvaluation, result | {"mlflow_run_id": run_id})


def _conditions(
    env: dict[str, Any], named: Mapping[str, Any], changes: Mapping[str, Any], ranges: Mapping[str, Any], pool: bool
) -> Conditions:
    base = changed_env(env, changes)
    if not changes and not ranges:
        return {"as trained": [base]} | {name: [condition] for name, condition in named.items()}
    varied = {key: [changed_env(base, {key: value}) for value in values] for key, values in ranges.items()}
    if pool:
        return {f"{key}, {len(envs)} values": envs for key, envs in varied.items()}
    return {"as set" if changes else "as trained": [base]} | {
        f"{key}={value_text(value)}": [each]
        for key in ranges
        for value, each in zip(ranges[key], varied[key], strict=True)
    }


def _with_later_phases(conditions: Conditions) -> Conditions:
    """A score is that of a first mission, so each later phase is a condition of its own."""
    extended: Conditions = {}
    for name, envs in conditions.items():
        phases = [later_phases(env, make_evaluator(*split_id(env, "env"))) for env in envs]
        if any(each.keys() != phases[0].keys() for each in phases):
            raise InputError("--pool: these conditions change at different missions, so they cannot be averaged")
        extended[name] = envs
        for mission in phases[0]:
            extended[f"{name}, from mission {mission}"] = [each[mission] for each in phases]
    return extended


def _row(
    setting: Setting, policies: Sequence[PolicyUnderTest], conditions: Conditions, run: tuple[int, int] | None
) -> dict[str, Any]:
    return {
        "setting": setting.name,
        "params": setting.group.params,
        "seeds": len(policies),
        "unfinished": len(setting.group.trials) - len(policies),
        "evaluations": {
            name: _fly(policies, envs, *run) if run else _score(policies, envs)
            for name, envs in counted(conditions.items(), "conditions")
        },
    }


def _score(policies: Sequence[PolicyUnderTest], envs: Sequence[dict[str, Any]]) -> dict[str, Any]:
    seeds = []
    for tested in counted(policies, "seeds"):
        scores = [evaluator.score(policy) for evaluator, policy in map(tested.bind, envs)]
        mean = {
            key: float(np.mean([each[key] for each in scores]))
            for key in ("return", "success")
            if all(key in each for each in scores)
        }
        # The same episodes are played in each environment, so their errors do not average out.
        seeds.append(
            mean | {"return_standard_error": float(np.mean([each.get("return_standard_error", 0) for each in scores]))}
        )
    yardsticks = [yardstick_entries(env) for env in envs]
    if not all(each["yardstick"] for each in yardsticks):
        return over_seeds(seeds) | {"yardstick": None, "yardstick_return": None}
    name = " or ".join(dict.fromkeys(each["yardstick"] for each in yardsticks))
    return over_seeds(seeds) | {
        "yardstick": name,
        "yardstick_return": float(np.mean([each["yardstick_return"] for each in yardsticks])),
    }


def _fly(policies: Sequence[PolicyUnderTest], envs: Sequence[dict[str, Any]], count: int, runs: int) -> dict[str, Any]:
    returns, courses = np.zeros((len(policies), count)), []
    for number, env in enumerate(counted(envs, "environments")):
        for seed, tested in enumerate(policies):
            evaluator, policy = tested.bind(env)
            evaluator.use_seed(seed * len(envs) + number)  # the same for all settings, and other in each environment
            returns[seed] += evaluator.missions(policy, count, runs).mean(axis=0) / len(envs)
        courses.append(Course.of(env, evaluator, count))
    known = [each.returns for each in courses if each.returns is not None]
    if len({each.change_at for each in courses}) > 1:
        raise InputError("--pool: these conditions change at different missions, so their runs cannot be averaged")
    course = Course(None, None, courses[0].change_at)
    if len(known) == len(courses):
        name = " or ".join(dict.fromkeys(str(each.yardstick) for each in courses))
        course = replace(course, yardstick=name, returns=np.mean(known, axis=0))
    seeds = [{"return": course.summary(each[None])["last_missions"]} for each in returns]
    last = None if course.returns is None else float(course.returns[-1])
    return over_seeds(seeds) | course.summary(returns) | {"yardstick_return": last}


def _learning_baselines(
    policies: Sequence[PolicyUnderTest], conditions: Conditions, run: tuple[int, int]
) -> list[dict[str, Any]]:
    """They are trained on nothing, and fly under the conditions of the first setting, once for each of its seeds."""
    rows: dict[str, dict[str, Any]] = {}
    for condition, envs in conditions.items():
        for name in policies[0].bind(envs[0])[0].learning_baselines():
            row = rows.setdefault(
                name, {"setting": name, "params": {}, "seeds": len(policies), "unfinished": 0, "evaluations": {}}
            )
            row["evaluations"][condition] = _fly([PolicyUnderTest(name, envs[0])] * len(policies), envs, *run)
    return list(rows.values())


def _save(result: Mapping[str, Any], changes: Mapping[str, Any], out: Path) -> dict[str, str]:
    """The folder is named after its content, so that a result can replace only its equal."""
    from jamlab.experiments.evaluation.pages import write_sweep_evaluation

    stored = {"format": SWEEP_EVALUATION_FORMAT, "jamlab": __version__, **result}
    folder = out / "evaluation" / f"{result['sweep']}-{content_hash(stored, 10)}"
    cells = [(row, name, each) for row in result["groups"] for name, each in row["evaluations"].items()]
    write_atomically(folder / "evaluation.json", to_json(stored, indent=1))
    rows = [[row["setting"], name, row["seeds"], *map(each.get, _COLUMNS)] for row, name, each in cells]
    write_csv(folder / "conditions.csv", ["setting", "condition", "seeds", *_COLUMNS], rows)
    if "missions" in cells[0][2]:
        write_csv(folder / "missions.csv", *mission_rows(by_condition(result)))
    return {"folder": str(folder), **write_sweep_evaluation(result, changes, folder)}
