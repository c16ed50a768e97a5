from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import stats

from jamlab import experiments, reproduction
from jamlab.algorithms import ADPERBuffer, SACADPERConfig, load_policy
from jamlab.envs import make_evaluator
from jamlab.envs.policy import Policy
from jamlab.experiments.run.local import run_here
from jamlab.experiments.spec.resolver import Resolver
from jamlab.experiments.store.groups import group_trials
from jamlab.experiments.store.trial_folder import TrialFolder
from jamlab.reproduction import mode_decision
from jamlab.reproduction.claims import Findings
from jamlab.reproduction.mode_decision_actor import actor_study
from jamlab.reproduction.mode_decision_recognition import recognition_study

ENV = "jamlab/ModeDecision-v0"


@pytest.mark.slow
def test_recognition_holds():
    findings = Findings("")
    recognition_study(findings)
    assert [claim.verdict for claim in findings.sections[0].claims] == ["holds"] * 3


@pytest.mark.parametrize(("replay", "least"), [("sac-per", 0.01), ("sac", 0.003)])
def test_the_unlearnable_share_is_what_the_buffer_draws(replay, least, ray_session, tmp_path):
    algorithm = {"id": replay, "hidden": [8], "warmup": 2000, "batch_size": 64}
    experiment = {"env": {"id": "jamlab/ModeDecision-v0", "noise": 1.5}, "algorithm": algorithm, "steps": 2300}
    folder = TrialFolder(Path(experiments.train(experiment, out=tmp_path, progress=False)["checkpoint"]))
    [group] = group_trials([folder])
    [share] = mode_decision._unlearnable_shares(group, group)

    buffer, policy = ADPERBuffer(), load_policy(folder.path)
    buffer.set_state(folder.state()["trainee"]["snapshot"]["buffer"])
    rows, _ = buffer.sample_rows(40_000, 1.0)
    unlearnable = [
        error >= 2 and (policy(row[:5]) == row[10]) == (row[11] < 0)
        for row, error in zip(rows, buffer.priorities.values[buffer.last_slots], strict=True)
        if row[11]
    ]
    assert share > least
    assert share == pytest.approx(np.mean(unlearnable), rel=0.1)


def test_the_reproduction_runs_from_end_to_end_at_a_tiny_size(ray_session, tmp_path, monkeypatch):
    steps, warmup, trained = 250, {"algorithm.warmup": 150}, []

    def tiny_sweep(experiment, overrides, **_):
        """Real trials, but in this process: new workers for each of seven sweeps would take most of the time."""
        tiny = {"algorithm.hidden": [8], "algorithm.batch_size": 50, "steps": steps, "score_every": steps}
        if cases := experiments.load_experiment(experiment).sweep.get("baseline"):
            tiny["sweep.baseline"] = [case | warmup if warmup.keys() <= case.keys() else case for case in cases]
        resolver = Resolver(experiments.load_experiment(experiment, overrides | tiny | ({} if cases else warmup)))
        start = len(trained)
        for spec in resolver.grid_trials():
            folder = TrialFolder(tmp_path / "trials" / str(len(trained)))
            folder.write_spec(spec)
            run_here(folder, resolver)
            trained.append(folder.summary())
        return {"trials": trained[start:]}

    def returns(noise, algorithm):
        wanted = {"env.noise": noise, "algorithm.id": algorithm}.items()
        return [trial["return"] for trial in trained if wanted <= trial["params"].items()]

    monkeypatch.setattr("jamlab.reproduction.job.sweep", tiny_sweep)
    monkeypatch.setattr(mode_decision, "QUICK_STEPS", steps)
    summary = reproduction.reproduce("mode-decision", tmp_path, quick=True)

    claims = summary["claims"]

    own = [claim for claim in claims if claim["statement"] == "SAC-ADPER's return"]
    assert [claim["verdict"] for claim in own] == ["does not hold"] * 3  # 100 updates teach nothing
    leads = [claim["ours"] for claim in claims if claim["statement"] == "SAC-ADPER's return less that of ppo"]
    expected = [np.mean(returns(noise, "sac-adper")) - np.mean(returns(noise, "ppo")) for noise in (0, 0.75, 1.5)]
    assert leads == pytest.approx(expected)
    assert sum("α less uniform replay" in claim["statement"] for claim in claims) == 10
    report = Path(summary["report"])
    assert "underpowered" in report.read_text()
    assert len(list(report.parent.glob("figures/*.png"))) == 7


def test_the_critics_are_scored_as_the_trained_module_holds_them(ray_session, tmp_path):
    settings = {"hidden": [8], "warmup": 50, "batch_size": 16}
    experiment = {"env": {"id": ENV}, "algorithm": {"id": "sac-adper", **settings}, "steps": 150}
    folder = TrialFolder(Path(experiments.train(experiment, out=tmp_path, progress=False)["checkpoint"]))
    [group], findings = group_trials([folder]), Findings("")
    actor_study(findings, {0: group})

    algorithm = SACADPERConfig().environment(ENV).training(**settings).debugging(seed=0).build_algo()
    algorithm.train_until(150)

    class Greedy(Policy):
        def probabilities(self, observations, greedy=True):
            return np.eye(5)[torch.minimum(*algorithm.module.critics(torch.tensor(observations))).argmax(1)]

    lead = make_evaluator(ENV, {}).score(Greedy())["return"] - group.returns[0]
    assert findings.sections[0].claims[0].ours.value == pytest.approx(lead) != 0


def test_a_policy_without_memory_can_pass_15_8_in_heavy_noise():
    evaluator = make_evaluator(ENV, {"noise": 1.5})
    means, deviations = evaluator._observations.mean(axis=1), evaluator._observations.std(axis=1)

    class LikeliestState(Policy):
        def probabilities(self, observations, greedy=True):
            return np.eye(5)[stats.norm.logpdf(observations[:, None], means, deviations).sum(axis=2).argmax(axis=1)]

    assert evaluator.score(LikeliestState())["return"] > 15.8
