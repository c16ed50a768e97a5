"""`evaluate` on a sweep's folder: every finished trial under each condition, compared as the sweep's own report does.

A condition here is a list of environments, over which each seed's score is averaged. It holds one, unless `pool` puts
all the values of a key together. Every setting is planned, and so checked, before any is scored.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np

from jamlab import __version__
from jamlab.envs.global_random import own_global_random
from jamlab.errors import InputError
from jamlab.experiments.evaluation.missions import (
    LAST_MISSIONS,
    Course,
    Flown,
    MissionPlan,
    MissionReturns,
    mission_table,
    plan_missions,
)
from jamlab.experiments.evaluation.mlflow_runs import log_sweep_evaluation, options_given
from jamlab.experiments.evaluation.policy_under_test import PolicyUnderTest, load_policy_under_test
from jamlab.experiments.evaluation.sentences import missions_table
from jamlab.experiments.evaluation.single_policy import Ranges, is_sweep, parse_ranges
from jamlab.experiments.reporting.closing import Closing, Shown, Titled
from jamlab.experiments.reporting.standings import Standings
from jamlab.experiments.reporting.sweeps import Outcome, Setting, Sweeps, task_of
from jamlab.experiments.run.scores import (
    AS_TRAINED,
    baselines_of,
    evaluator_of,
    final_scores,
    forget_evaluators,
    later_phases,
    optimum_entries,
    sampled_scores,
    yardstick_entries,
)
from jamlab.experiments.spec.conditions import changed_env, own_options
from jamlab.experiments.spec.metric import Metric, MetricSource, Scores, chosen_metric
from jamlab.experiments.spec.overrides import Overrides, parse_overrides
from jamlab.experiments.store.groups import SeedScores
from jamlab.experiments.store.sweep_folder import SweepFolder
from jamlab.experiments.store.trial_folder import FINISHED
from jamlab.experiments.types import EvaluatedSetting, SweepEvaluation
from jamlab.files import to_json, user_path
from jamlab.pages.spreadsheet import write_csv
from jamlab.progress import counted
from jamlab.settings import value_text
from jamlab.tracking.connection import make_output_folder
from jamlab.tracking.result_runs import result_folder, write_json

SWEEP_EVALUATION_FORMAT = 1
_CSV_SCORES = ("iqm", "low", "high", "success", "yardstick", "yardstick_return", "regret", "time_to_recover")

Envs = list[dict[str, Any]]  # the environments of one condition
Conditions = dict[str, Envs]  # by name


class _Plan(NamedTuple):
    """A setting, the policy of each of its finished seeds, and the conditions that they are scored under."""

    setting: Setting
    policies: list[PolicyUnderTest]
    conditions: Conditions


def evaluate_sweep(
    folder: str | Path,
    overrides: Overrides = None,
    *,
    over: Ranges = None,
    robustness: bool = False,
    pool: bool = False,
    missions: int | None = None,
    runs: int | None = None,
    metric: MetricSource = None,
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
        metric: The score to rank by, in place of the experiment's. Missions are always ranked by their return.
        trusted: Open policies that are pickles, which can run code.
        out: The output folder, for the report and its tables.
        track: Whether to log to MLflow.

    Returns:
        What `jamlab evaluate --json` prints for a sweep.
    """
    mission_plan = plan_missions(missions, runs)
    if pool and not (over or robustness):
        raise InputError("pool: needs a key to average over; give --over KEY=A,B,C")
    ranked_by = chosen_metric(metric)
    if mission_plan and ranked_by not in (None, Metric()):
        raise InputError("metric: missions in a row have only a return; leave out --metric or --missions")
    if not is_sweep(folder):
        raise InputError(f"{folder}: is not a sweep's folder")
    forget_evaluators()
    sweep = SweepFolder.open(user_path(folder))
    changes = parse_overrides(overrides)
    if not isinstance(over, Mapping):
        over = list(over or ())  # it is read once for each setting

    if not sweep.manifest["trials"]:
        raise InputError(f"{folder}: has no finished trial")
    sweeps = Sweeps([sweep], metric=Metric() if mission_plan else ranked_by)
    plans = []
    for setting in sweeps.settings:
        finished = [trial for trial in setting.group.folders if trial.record()["status"] == FINISHED]
        if not finished:
            continue
        policies = [load_policy_under_test(trial.path, trusted=trusted) for trial in finished]
        trained_env = policies[0].env
        ranges = parse_ranges(trained_env["id"], over, robustness)
        conditions = _conditions(trained_env, finished[0].spec().evaluate_on, changes, ranges, pool)
        if not mission_plan:
            conditions = _with_later_phases(conditions)
        for envs in conditions.values():
            for env in envs:
                policies[0].bind(env)  # refuses a condition that the policy cannot play, before any is scored
        plans.append(_Plan(setting, policies, conditions))
    if not plans:
        raise InputError(f"{folder}: has no finished trial")
    make_output_folder(out)

    scorer = _Flights(mission_plan) if mission_plan else _Scorer()
    outcomes = [outcome for plan in counted(plans, "settings") for outcome in _outcomes(plan, scorer)]
    standings = Standings(outcomes, sweeps.metric, sweeps.names)
    closing = Closing(standings, _remarks(sweeps, plans, mission_plan), "As trained")
    flown = scorer.flown(standings)
    if flown:
        closing.scores.append(Titled("missions", "Missions in a row", missions_table(flown)))

    name = sweep.path.resolve().name
    result: dict[str, Any] = {"sweep": name, "groups": _groups(outcomes, standings, scorer)} | closing.entries()
    result |= _save(result, closing, flown, changes, out)
    asked = changes | options_given(over=over, robustness=robustness, pool=pool, missions=missions, runs=runs)
    asked |= options_given(metric=ranked_by and str(ranked_by))
    result["mlflow_run_id"] = None
    if track:
        result["mlflow_run_id"] = log_sweep_evaluation(out, result, closing.digest(), sweep.manifest["id"], asked)
    return cast(SweepEvaluation, Shown(result, closing, f"Evaluation of {name}"))


def _conditions(
    trained_env: dict[str, Any],
    evaluate_on: Mapping[str, dict[str, Any]],
    changes: Mapping[str, Any],
    ranges: Mapping[str, list[Any]],
    pool: bool,
) -> Conditions:
    """The conditions that the user asked for, or else those of the experiment."""
    base = changed_env(trained_env, changes)
    if not changes and not ranges:
        return {AS_TRAINED: [base]} | {name: [env] for name, env in evaluate_on.items()}

    conditions: Conditions = {}
    if not pool:
        conditions["as set" if changes else AS_TRAINED] = [base]
    for key, values in ranges.items():
        envs = [changed_env(base, {key: value}) for value in values]
        if pool:
            conditions[f"{key}, {len(envs)} values"] = envs
        else:
            for value, env in zip(values, envs, strict=True):
                conditions[f"{key}={value_text(value)}"] = [env]
    return conditions


def _with_later_phases(conditions: Conditions) -> Conditions:
    """A score is that of a first mission, so each later phase is a condition of its own."""
    extended: Conditions = {}
    for name, envs in conditions.items():
        phases_by_env = [later_phases(env, evaluator_of(env)) for env in envs]
        first_missions = phases_by_env[0].keys()
        if any(phases.keys() != first_missions for phases in phases_by_env):
            raise InputError("--pool: these conditions change at different missions, so they cannot be averaged")
        extended[name] = envs
        for mission in first_missions:
            extended[f"{_title(name)}, from mission {mission}"] = [phases[mission] for phases in phases_by_env]
    return extended


def _title(condition: str) -> str:
    return "as trained" if condition == AS_TRAINED else condition


class _Scorer:
    """Scores policies and baselines as a trial does at its end."""

    def setting(self, plan: _Plan, envs: Envs) -> SeedScores:
        """A setting's seeds under one condition."""
        benchmarks = _mean([_optimum(env) for env in envs]) | _mean_yardstick(envs)
        by_seed = [_mean([_score(tested, env) for env in envs]) for tested in counted(plan.policies, "seeds")]
        return plan.setting.group.seed_scores([scores | benchmarks for scores in by_seed])

    def baselines(self, plan: _Plan, envs: Envs) -> dict[str, SeedScores]:
        """Those that every environment of a condition has."""
        score_episodes = plan.setting.group.folders[0].spec().score_episodes
        by_env = [baselines_of(env, score_episodes) for env in envs]
        names = [name for name in by_env[0] if all(name in baselines for baselines in by_env)]
        metric = plan.setting.group.metric
        return {name: SeedScores([_mean([baselines[name] for baselines in by_env])], metric) for name in names}

    def further_entries(self, scores: SeedScores) -> dict[str, Any]:
        """What a result says of these scores beside their summary."""
        return {key: scores.shared[key] for key in ("yardstick", "yardstick_return")}

    def flown(self, standings: Standings) -> Flown:
        """The runs of missions behind the standings."""
        return {}


class _Flights(_Scorer):
    """Scores by runs of missions: a seed's score is the mean of its last ones."""

    def __init__(self, mission_plan: MissionPlan) -> None:
        self._plan = mission_plan
        self._summaries: dict[SeedScores, dict[str, Any]] = {}
        self._baselines: dict[str, dict[str, SeedScores]] = {}  # by the JSON of their environments

    def setting(self, plan: _Plan, envs: Envs) -> SeedScores:
        by_seed, summary = self._fly(plan.policies, envs, self._plan.runs)
        scores = replace(plan.setting.group.seed_scores(by_seed), draws=False)
        self._summaries[scores] = summary
        return scores

    def baselines(self, plan: _Plan, envs: Envs) -> dict[str, SeedScores]:
        """One that learns is trained on nothing, and flies once for each seed.

        A fixed one has no seeds, and tests take its error as known. So it flies the runs of all seeds together.
        """
        key = to_json(envs)
        if key not in self._baselines:
            seeds = len(plan.policies)
            runs = self._plan.runs
            evaluators = [evaluator_of(env) for env in envs]
            fixed = [evaluator.baseline_policies() for evaluator in evaluators]
            sizes = {name: (1, seeds * runs) for name in fixed[0] if all(name in names for names in fixed)}
            sizes |= dict.fromkeys(evaluators[0].learning_baselines(), (seeds, runs))
            self._baselines[key] = {}
            for name, (copies, runs_of_each) in sizes.items():
                by_seed, summary = self._fly([PolicyUnderTest(name, envs[0])] * copies, envs, runs_of_each)
                scores = SeedScores(by_seed)
                self._baselines[key][name] = scores
                self._summaries[scores] = summary
        return self._baselines[key]

    def further_entries(self, scores: SeedScores) -> dict[str, Any]:
        return self._summaries[scores] | super().further_entries(scores)

    def flown(self, standings: Standings) -> Flown:
        flown = {}
        for contest in standings.contests:
            title = standings.place(contest) or _title(contest.condition)
            flown[title] = {entry.label: self._summaries[entry.scores] for entry in contest.rows}
        return flown

    def _fly(self, policies: Sequence[PolicyUnderTest], envs: Envs, runs: int) -> tuple[list[Scores], dict[str, Any]]:
        """Each seed's score, and the summary of their missions."""
        missions = self._plan.missions
        flown: list[list[MissionReturns]] = [[] for _ in policies]  # by seed and environment
        courses = []
        for number, env in enumerate(counted(envs, "environments")):
            for seed, tested in enumerate(policies):
                evaluator, policy = tested.bind(env)
                evaluator.use_seed(seed * len(envs) + number)  # the same for all settings, other in each environment
                by_run = evaluator.missions(policy, missions, runs)
                flown[seed].append(MissionReturns.of_runs(by_run))
            courses.append(Course.of(env, evaluator, missions))
        course = _mean_course(courses)
        last_yardstick = None if course.returns is None else float(course.returns[-1])
        shared: dict[str, Any] = {"yardstick": course.yardstick, "yardstick_return": last_yardstick}
        by_seed = [MissionReturns.over_environments(by_env) for by_env in flown]
        scores: list[Scores] = [returns.scores() | shared for returns in by_seed]
        return scores, course.summary(MissionReturns.over_seeds(by_seed))


def _outcomes(plan: _Plan, scorer: _Scorer) -> list[Outcome]:
    spec = replace(plan.setting.spec, own_options=own_options(plan.policies[0].env))
    outcomes = []
    for condition, envs in counted(plan.conditions.items(), "conditions"):
        scores = scorer.setting(plan, envs)
        outcomes.append(Outcome(plan.setting, condition, task_of(envs, spec), scores, scorer.baselines(plan, envs)))
    return outcomes


def _remarks(sweeps: Sweeps, plans: Sequence[_Plan], mission_plan: MissionPlan | None) -> list[str]:
    remarks = []
    if mission_plan:
        last = min(LAST_MISSIONS, mission_plan.missions)
        remarks.append(
            f"A return is the mean of the last {last} of {mission_plan.missions:,} missions, flown greedily."
        )
    groups = [plan.setting.group for plan in plans]
    waiting = sum(len(group.trials) - len(group.finished) - group.trained.failed for group in groups)
    if waiting:
        remarks.append(f"Left out: {waiting:,} trials that were stopped or have not ended.")
    if len(plans) < len(sweeps.settings):
        remarks.append(f"Left out: {len(sweeps.settings) - len(plans):,} settings without a finished trial.")
    return remarks


def _groups(outcomes: Sequence[Outcome], standings: Standings, scorer: _Scorer) -> list[EvaluatedSetting]:
    """Each setting's entry in the result, and then that of each baseline that learns."""
    groups: dict[object, EvaluatedSetting] = {}

    def add(owner: object, name: str, setting: Setting | None, condition: str, scores: SeedScores) -> None:
        seeds = len(scores.finished)
        params = setting.group.params if setting else {}
        unfinished = len(setting.group.trials) - seeds if setting else 0
        group = groups.setdefault(
            owner, {"setting": name, "params": params, "seeds": seeds, "unfinished": unfinished, "evaluations": {}}
        )
        group["evaluations"][_title(condition)] = scores.summary() | scorer.further_entries(scores)

    for outcome in outcomes:
        add(outcome.setting, outcome.setting.name, outcome.setting, outcome.condition, outcome.scores)
    for contest in standings.contests:
        for baseline in contest.baselines:
            if not baseline.is_single:
                name = ", ".join(filter(None, [baseline.name, contest.environment]))
                add(name, name, None, contest.condition, baseline.scores)
    return list(groups.values())


def _score(tested: PolicyUnderTest, env: Mapping[str, Any]) -> Scores:
    evaluator, policy = tested.bind(env)
    with own_global_random(evaluator.seed):  # as in a trial, for an evaluator that draws from the global generators
        return final_scores(evaluator, policy) | sampled_scores(evaluator, policy)


def _optimum(env: Mapping[str, Any]) -> Scores:
    return optimum_entries(evaluator_of(env))


def _mean(by_env: Sequence[Scores]) -> dict[str, Any]:
    """Each score that all these environments have. They play the same episodes, so errors do not average out."""
    names = [name for name in by_env[0] if all(scores.get(name) is not None for scores in by_env)]
    return {name: float(np.mean([scores[name] for scores in by_env])) for name in names}


def _mean_yardstick(envs: Envs) -> dict[str, Any]:
    """There is none unless every environment has one."""
    entries = [yardstick_entries(env) for env in envs]
    names = [entry["yardstick"] for entry in entries]
    if not all(names):
        return {"yardstick": None, "yardstick_return": None}
    mean_return = float(np.mean([entry["yardstick_return"] for entry in entries]))
    return {"yardstick": " or ".join(dict.fromkeys(names)), "yardstick_return": mean_return}


def _mean_course(courses: Sequence[Course]) -> Course:
    """It has a yardstick only if each of them has."""
    change_at = courses[0].change_at
    if any(course.change_at != change_at for course in courses):
        raise InputError("--pool: these conditions change at different missions, so their runs cannot be averaged")
    known_returns = [course.returns for course in courses if course.returns is not None]
    if len(known_returns) < len(courses):
        return Course(None, None, change_at)
    names = dict.fromkeys(str(course.yardstick) for course in courses)
    error = float(np.mean([course.error for course in courses]))  # they play the same episodes, as in `_mean`
    return Course(" or ".join(names), np.mean(known_returns, axis=0), change_at, error)


def _save(
    result: Mapping[str, Any], closing: Closing, flown: Flown, changes: Mapping[str, Any], out: str | Path
) -> dict[str, str]:
    """Write the result, its tables and its report, and return where they are."""
    from jamlab.experiments.evaluation.pages import write_sweep_evaluation

    stored = {"format": SWEEP_EVALUATION_FORMAT, "jamlab": __version__, **result}
    folder = result_folder(out, "evaluation", result["sweep"], stored, digits=10)
    write_json(folder / "evaluation.json", stored, indent=1)
    rows = []
    for group in result["groups"]:
        for condition, scores in group["evaluations"].items():
            rows.append([group["setting"], condition, group["seeds"], *map(scores.get, _CSV_SCORES)])
    write_csv(folder / "conditions.csv", ["setting", "condition", "seeds", *_CSV_SCORES], rows)
    if flown:
        write_csv(folder / "missions.csv", *mission_table(flown))
    return {"folder": str(folder), **write_sweep_evaluation(result["sweep"], closing, flown, changes, folder)}
