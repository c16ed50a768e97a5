"""`evaluate`: score a policy where it was trained, and under conditions that it never met."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from jamlab import __version__
from jamlab.envs import evaluator_class
from jamlab.envs.evaluator import WORST_CASE_SCORES, sampled_scores
from jamlab.errors import InputError
from jamlab.experiments.evaluation.missions import DEFAULT_RUNS, check_sizes, fly_missions, mission_rows
from jamlab.experiments.evaluation.mlflow_runs import log_evaluation, options_given
from jamlab.experiments.evaluation.policy_under_test import PolicyUnderTest, load_policy_under_test
from jamlab.experiments.evaluation.sentences import after_change_keys, condition_name
from jamlab.experiments.run.scores import forget_evaluators, scores_after_changes
from jamlab.experiments.spec.conditions import changed_env
from jamlab.experiments.spec.labels import value_text
from jamlab.experiments.spec.overrides import Overrides, parse_overrides
from jamlab.experiments.store.sweep_folder import SweepFolder
from jamlab.experiments.types import Evaluation
from jamlab.files import content_hash, refuse_overwrite, slug, to_json, user_path, write_atomically
from jamlab.pages.spreadsheet import write_csv
from jamlab.progress import counted
from jamlab.tracking.connection import make_output_folder
from jamlab.yaml_input import parse_yaml

EVALUATION_FORMAT = 1
MAX_RANGES, MAX_CONDITIONS = 12, 500

Ranges = Mapping[str, Sequence[Any]] | Iterable[str] | None


def evaluate(
    checkpoint: str | Path,
    overrides: Overrides = None,
    *,
    over: Ranges = None,
    robustness: bool = False,
    missions: int | None = None,
    runs: int | None = None,
    render: str | Path | None = None,
    seed: int = 0,
    env_of: str | Path | None = None,
    trusted: bool = False,
    overwrite: bool = False,
    out: str | Path = "runs",
    track: bool = True,
) -> Evaluation:
    """Score a policy where it was trained, and under other conditions.

    Args:
        checkpoint: A trial's folder, its `policy.npz`, or the name of a baseline.
        overrides: Changes to the environment: dotted keys that start with `env.`, or `KEY=VALUE` texts.
        over: Environment keys with their values, or `KEY=A,B,C` texts. Each key is varied alone.
        robustness: Also vary the keys that the environment's evaluator names.
        missions: Also fly this many missions in a row, under each condition.
        runs: How many such runs are averaged; 32 by default.
        render: A picture of one episode to write.
        seed: Chooses that episode.
        env_of: For a baseline: the checkpoint or experiment whose environment it plays.
        trusted: Open a policy that is a pickle, which can run code.
        overwrite: Replace the picture if it exists.
        out: The output folder, for the report of the conditions or missions.
        track: Whether to log to MLflow.

    Returns:
        What `jamlab evaluate --json` prints.
    """
    check_sizes(missions, runs)
    forget_evaluators()
    run = (missions, runs or DEFAULT_RUNS) if missions else None
    if is_sweep(checkpoint):
        raise InputError(f"{checkpoint}: is a whole sweep; give one of its trials, or call evaluate_sweep")
    tested = load_policy_under_test(checkpoint, env_of, trusted)
    env = changed_env(tested.env, changes := parse_overrides(overrides))
    ranges = parse_ranges(env["id"], over, robustness)
    cases = [(key, value, changed_env(env, {key: value})) for key, values in ranges.items() for value in values]
    if seed < 0:
        raise InputError(f"seed: should be 0 or more, not {seed}")
    if render is not None:
        refuse_overwrite(render, overwrite)
    evaluator, policy = tested.bind(env)
    for *_, case in cases:
        tested.bind(case)  # refuses a condition that the policy cannot play, before any is scored
    if cases or run:
        make_output_folder(out)

    if render is not None:
        evaluator.render(policy, user_path(render), seed)
    result = {"policy": tested.name, "training_run": tested.training_run, **_measure(tested, env, run)}
    result |= sampled_scores(evaluator, policy)
    result |= {"behaviour": evaluator.describe(policy), "render": None if render is None else str(render)}
    result["conditions"] = [
        {"key": key, "value": value, **_measure(tested, case, run)} for key, value, case in counted(cases, "conditions")
    ]
    result |= _save(result, env, changes, user_path(out)) if cases or run else {}
    asked = changes | options_given(over=ranges, missions=missions, runs=runs)
    return cast(
        Evaluation, result | {"mlflow_run_id": log_evaluation(out, result, tested, asked, env) if track else None}
    )


def is_sweep(source: str | Path) -> bool:
    """Whether it names a sweep's folder."""
    return SweepFolder(user_path(source)).is_ours()


def parse_ranges(env_id: str, over: Ranges, robustness: bool) -> dict[str, list[Any]]:
    standard = {f"env.{key}": list(values) for key, values in evaluator_class(env_id).robustness.items()}
    if robustness and not standard:
        raise InputError(f"--robustness: {env_id} has no standard conditions; name some with --over KEY=A,B,C")
    given = over.items() if isinstance(over, Mapping) else [_parse_range(text) for text in over or ()]
    if len(dict(given)) < len(given):
        raise InputError("--over: a key is given twice")
    ranges = (standard if robustness else {}) | {key: list(values) for key, values in given}
    if empty := next((key for key, values in ranges.items() if not values), None):
        raise InputError(f"--over {empty}: write KEY=A,B,C, such as env.noise=0,0.75,1.5")
    if len(ranges) > MAX_RANGES or sum(map(len, ranges.values())) > MAX_CONDITIONS:
        raise InputError(f"--over: the limits are {MAX_RANGES} keys and {MAX_CONDITIONS} values in all")
    return ranges


def _parse_range(text: str) -> tuple[str, list[Any]]:
    key, _, values = (part.strip() for part in text.partition("="))
    listed = parse_yaml(values if values.startswith("[") else f"[{values}]", f"--over {key}")
    return key, listed if isinstance(listed, list) else []


def _measure(tested: PolicyUnderTest, env: Mapping[str, Any], run: tuple[int, int] | None) -> dict[str, Any]:
    evaluator, policy = tested.bind(env)
    flown = fly_missions(env, evaluator, policy, *run) if run else {}
    return evaluator.score(policy) | {
        **scores_after_changes(env, evaluator, tested.bind),
        **flown,
        "optimal_return": evaluator.optimal_return(),
        "optimum_is_upper_bound": evaluator.optimum_is_upper_bound,
        "baselines": {name: score["return"] for name, score in evaluator.baselines().items()},
    }


def _save(result: dict[str, Any], env: Mapping[str, Any], changes: Mapping[str, Any], out: Path) -> dict[str, str]:
    """The folder is named after its content, so that a result can replace only its equal."""
    from jamlab.experiments.evaluation.pages import write_evaluation
    from jamlab.experiments.evaluation.plots import is_number

    stored = {"format": EVALUATION_FORMAT, "jamlab": __version__, "env": env, **result, "render": None}
    folder = out / "evaluation" / f"{slug(result['policy'])}-{content_hash(stored, 10)}"
    conditions, columns = result["conditions"], ["return", "success", "optimal_return"]
    columns += [name for name in WORST_CASE_SCORES if name in result] + after_change_keys(result)
    rows = [
        [
            each["key"],
            each["value"] if is_number(each["value"]) else value_text(each["value"]),
            *map(each.get, columns),
            *map(each["baselines"].get, result["baselines"]),
        ]
        for each in conditions
    ]
    write_atomically(folder / "evaluation.json", to_json(stored, indent=1))
    if conditions:
        write_csv(folder / "conditions.csv", ["key", "value", *columns, *result["baselines"]], rows)
    if flown := mission_curves(result) if "missions" in result else {}:
        write_csv(folder / "missions.csv", *mission_rows(flown))
    return {"folder": str(folder), **write_evaluation(result, flown, changes, folder)}


def mission_curves(result: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """An evaluation's runs of missions, by condition and policy."""
    named = {"": result} | {condition_name(each): each for each in result["conditions"]}
    return {title: {result["policy"]: each, **each["mission_baselines"]} for title, each in named.items()}
