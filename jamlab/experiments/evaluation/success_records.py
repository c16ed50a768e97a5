"""`trials`: a policy's successes over a range of input levels, as a file that `fuse` reads.

The environment's evaluator runs the trials. The file has a row for each level, and each row says where it came from,
so that a verdict can be traced back to the policy's training run.
"""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self, cast

from pydantic import Field, field_validator, model_validator

from jamlab.envs import evaluator_class
from jamlab.errors import InputError
from jamlab.experiments.evaluation.mlflow_runs import log_trials
from jamlab.experiments.evaluation.policy_under_test import load_policy_under_test
from jamlab.experiments.spec.conditions import changed_env
from jamlab.experiments.spec.overrides import Overrides
from jamlab.experiments.types import SuccessRecords
from jamlab.files import content_hash, refuse_overwrite, slug, user_path, write_atomically
from jamlab.pages.spreadsheet import csv_text
from jamlab.settings import Settings
from jamlab.simulation_file import SIMULATION_COLUMNS, origin_text

RECORDS_FORMAT = 1
MAX_LEVELS = 1000
MAX_TRIALS = 10_000_000  # over all levels
DEFAULT_COUNT = 200

Levels = str | Sequence[float] | None


class Campaign(Settings):
    """The trials that a policy is put through, in `trials` and in `compare`."""

    levels: list[float] = Field(min_length=1, max_length=MAX_LEVELS)  # dB, rising
    count: int = Field(ge=1)  # trials per level
    seed: int = Field(ge=0)
    threshold: float | None

    @classmethod
    def plan(cls, env_id: str, levels: Levels, count: int, seed: int, threshold: float | None) -> Self:
        """Check what the user asked for. Without `levels`, take those of the environment's evaluator."""
        evaluator = evaluator_class(env_id)
        if levels is None:
            levels = evaluator.levels
        if levels is None:
            raise InputError(f"{env_id} defines no input levels to run trials over; its evaluator sets them")
        return cls.parse({"levels": levels, "count": count, "seed": seed, "threshold": threshold})

    @field_validator("levels", mode="before")
    @classmethod
    def _from_text(cls, given: str | Sequence[float]) -> list[float] | list[str]:
        if not isinstance(given, str):
            return list(given)
        if ":" not in given:
            return [part.strip() for part in given.split(",")]
        try:
            first, last, step = map(float, given.split(":"))
        except ValueError:
            raise ValueError(f"write FIRST:LAST:STEP or A,B,C, not '{given}'") from None
        if not (0 < step < math.inf and 0 <= (last - first) / step < MAX_LEVELS):
            raise ValueError(f"'{given}' should rise by a step above 0, through at most {MAX_LEVELS:,} levels")
        # Floating point must neither drop the last level nor turn 0.3 into 0.30000000000000004.
        steps = int((last - first) / step + 1e-9)
        return [round(first + index * step, 9) for index in range(steps + 1)]

    @field_validator("levels")
    @classmethod
    def _rising(cls, levels: list[float]) -> list[float]:
        if len(set(levels)) < len(levels):
            raise ValueError("a level is given twice")
        return sorted(levels)

    @model_validator(mode="after")
    def _limit(self) -> Self:
        total = self.count * len(self.levels)
        if total > MAX_TRIALS:
            raise ValueError(f"count: makes {total:,} trials over all levels; the limit is {MAX_TRIALS:,}")
        return self


def trials(
    checkpoint: str | Path,
    overrides: Overrides = None,
    *,
    file: str | Path | None = None,
    levels: Levels = None,
    count: int = DEFAULT_COUNT,
    seed: int = 0,
    threshold: float | None = None,
    stage: str = "simulation",
    env_of: str | Path | None = None,
    trusted: bool = False,
    overwrite: bool = False,
    out: str | Path = "runs",
    track: bool = True,
) -> SuccessRecords:
    """Count a policy's successes over a range of input levels, and write them as a file that `fuse` reads.

    A trial here is one success record, as in a test campaign, and not a trial of a sweep.

    Args:
        checkpoint: A trial's folder, its `policy.npz`, or the name of a baseline.
        overrides: Changes to the environment: dotted keys that start with `env.`, or `KEY=VALUE` texts.
        file: The CSV file to write. Without it, one under `out/trials` that is named after its content.
        levels: Input levels in dB: a list, `"A,B,C"` or `"FIRST:LAST:STEP"`. By default the evaluator's.
        count: Trials per level.
        seed: The same seed gives the same counts.
        threshold: For a task whose success needs one; by default its own.
        stage: The stage's name in the file.
        env_of: For a baseline: the checkpoint or experiment whose environment it plays.
        trusted: Open a policy that is a pickle, which can run code.
        overwrite: Replace `file` if it exists.
        out: The output folder.
        track: Whether to log to MLflow.

    Returns:
        What `jamlab trials --json` prints.
    """
    tested = load_policy_under_test(checkpoint, env_of, trusted)
    env = changed_env(tested.env, overrides)
    campaign = Campaign.plan(env["id"], levels, count, seed, threshold)
    if not stage.strip():
        raise InputError("stage: give a name")
    if file is not None and (user_path(file).suffix.lower() != ".csv" or user_path(file).is_dir()):
        raise InputError(f"{file}: records are written as CSV; give a file name that ends in .csv")
    evaluator, policy = tested.bind(env)
    if file is not None:
        refuse_overwrite(file, overwrite)

    successes = evaluator.trials(policy, campaign.levels, campaign.count, campaign.seed, campaign.threshold)
    simulation = content_hash([tested.name, tested.links, env, stage, campaign.model_dump(), successes], 12)
    origin = origin_text(tested.name, tested.links, simulation, campaign.seed)
    rows = [
        [stage, level, successes_there, campaign.count, origin, RECORDS_FORMAT]
        for level, successes_there in zip(campaign.levels, successes, strict=True)
    ]
    text = csv_text(SIMULATION_COLUMNS, rows)
    if file is None:
        path = user_path(out) / "trials" / f"{slug(tested.name)}-{content_hash(text, 10)}.csv"
    else:
        path = user_path(file)
    write_atomically(path, text)

    result: dict[str, Any] = {
        "policy": tested.name,
        "training_run": tested.training_run,
        "stage": stage,
        "file": str(path),
        **campaign.model_dump(),
        "successes": successes,
    }
    result["mlflow_run_id"] = log_trials(out, result, tested, env, simulation) if track else None
    return cast(SuccessRecords, result)
