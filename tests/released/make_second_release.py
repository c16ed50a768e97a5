"""Writes `second_release.tar.xz`: small output folders of commit 3040ae7, which every later release must open.

It uses that commit's inner modules to stop a sweep halfway, so it runs against that code alone:

    code=$(mktemp -d) && git archive 3040ae7 | tar x -C $code
    cp tests/released/make_second_release.py $code && (cd $code && python make_second_release.py)

One experiment is stored twice: finished in `finished/`, and stopped halfway in `half/`. The first shows where the
second must end. `finished/` also holds a single run, a fusion, a plan and the runs of `trials` and `evaluate`.
"""

import contextlib
import json
import shutil
import tarfile
import time
from pathlib import Path

import yaml

from jamlab.algorithms import load_policy
from jamlab.experiments import evaluate, sweep, sweeping, train, trials
from jamlab.experiments.run.local import run_here
from jamlab.fusion import fuse, generate, plan, save, save_plan
from jamlab.runtime import start_ray

ARCHIVE = Path(__file__).resolve().with_name("second_release.tar.xz")
HOME = Path("/tmp/jamlab-3040ae7")

USERS_CODE = '''"""A user's loss and a user's network."""

import torch

from jamlab.algorithms import DDQNModule, SACLearner


class AnchoredLearner(SACLearner):
    def compute_loss_for_module(self, *, module_id, config, batch, fwd_out):
        loss = super().compute_loss_for_module(module_id=module_id, config=config, batch=batch, fwd_out=fwd_out)
        with torch.no_grad():
            anchors = self.networks.choices.value_of(self.networks.forward_target(batch)["q"], batch["actions"])
        drift = self.batch_mean((fwd_out["q_taken"] - anchors) ** 2)
        self.record(drift=drift)
        return loss + 0.1 * drift


class TanhModule(DDQNModule):
    def make_network(self, inputs, outputs, values):
        return torch.nn.Sequential(torch.nn.Linear(inputs, 8), torch.nn.Tanh(), torch.nn.Linear(8, outputs))
'''

# Ranges of one width keep the filter's table of densities small. The paper's make it a megabyte.
PULSES = {"carrier": [[low, low + 2] for low in (1, 2, 3, 4, 5)], "width": [[low, low + 2] for low in (3, 1, 5, 2, 4)]}
SCENARIO = {"horizon": 12, "pulses": PULSES}
RADAR = {"id": "jamlab/ModeDecision-v0", "noise": 0.75, "scenario": SCENARIO}
CHANGING_RADAR = RADAR | {"scenario": SCENARIO | {"change": {"mission": 13, "perturbation": 0.5}}}
MIXED_RADARS = RADAR | {"mixture": {"noise": [0, 1]}}
UAVS = {"id": "jamlab/UavNetwork-v0"}
MIXED_UAVS = UAVS | {"mixture": {"scenario.jammer1.power_db": [20, 30]}}
SHORT = {"id": "gymnasium.wrappers:TimeLimit", "max_episode_steps": 15}
NORMALISED_CART = {"id": "CartPole-v1", "wrappers": [SHORT, "NormalizeObservation"]}
PENDULUM = {"id": "Pendulum-v1", "wrappers": [SHORT]}

REPLAY = {"hidden": [8], "batch_size": 16, "warmup": 50, "buffer_size": 500, "updates_per_step": 0.25}
PPO = {"id": "ppo", "hidden": [8], "rollout": 50, "batch_size": 25, "epochs": 2}
IMPORTED = {
    "id": "ray.rllib.algorithms.dqn:DQNConfig",
    "model_config": {"fcnet_hiddens": [8], "head_fcnet_hiddens": [8]},
    "replay_buffer_config": {"type": "PrioritizedEpisodeReplayBuffer", "capacity": 200},
    "num_steps_sampled_before_learning_starts": 50,
    "rollout_fragment_length": 25,
    "min_sample_timesteps_per_iteration": 50,
    "train_batch_size_per_learner": 8,
}
CASES = {
    "sac": (RADAR | {"filter": True}, {"id": "sac", **REPLAY}),
    "sac-per": (PENDULUM, {"id": "sac-per", **REPLAY}),
    "sac-adper": (RADAR, {"id": "sac-adper", **REPLAY}),
    "ddqn": (MIXED_RADARS, {"id": "ddqn", "target_interval": 5, **REPLAY}),
    "own loss": (RADAR, {"id": "sac-adper", "learner": "released_parts:AnchoredLearner", **REPLAY}),
    "own network": (RADAR, {"id": "ddqn", "module": "released_parts:TanhModule", **REPLAY}),
    "normalised sac": (NORMALISED_CART, {"id": "sac", "history": 1, **REPLAY}),
    "normalised ppo": (NORMALISED_CART, PPO),
    "ppo": (RADAR, PPO),
    "imported": (RADAR, IMPORTED),
    "dgql": (UAVS, {"id": "dgql", "parallel_envs": 5}),
    "q-learning": (MIXED_UAVS, {"id": "q-learning", "parallel_envs": 5}),
    "factored-q": (UAVS, {"id": "factored-q"}),
    "belief": (RADAR, {"id": "belief"}),
    "adapting belief": (CHANGING_RADAR, {"id": "belief", "adapt": True}),
}
OBSERVATIONS = {
    "sac-adper": [[carrier, width] for carrier in (-0.9, 0.0, 0.9) for width in (-0.9, 0.0, 0.9)],
    "sac-per": [[1.0, 0.0, 0.5], [-0.6, 0.8, -3.0], [0.0, -1.0, 6.0]],
    "normalised ppo": [[0.02, shift / 4, -0.03, -shift / 3] for shift in range(-4, 5)],
}
OBSERVATIONS["own network"] = OBSERVATIONS["belief"] = OBSERVATIONS["imported"] = OBSERVATIONS["sac-adper"]


def write(name, **experiment):
    Path(f"{name}.yaml").write_text(yaml.safe_dump({"steps": 200, "score_every": 100, "seeds": 1} | experiment))
    return f"{name}.yaml"


def dotted(section, settings):
    return {f"{section}.{key}": value for key, value in settings.items()}


def stop_halfway(resolver, specs, folder, monitor, stage, address=None):
    """Stands in for `run_stage`, and leaves what Ctrl-C after the first checkpoint leaves."""
    started = folder.prepare(specs, resolver.code)
    folder.update(experiment=resolver.experiment.model_dump(), **{stage: [trial.path.name for trial in started]})
    for trial in started:
        monitor.watch(trial)
        record = run_here(trial, resolver, until=100)
        assert record["env_steps"] == 100, record
    time.sleep(5)  # the monitor copies to MLflow in a thread
    raise KeyboardInterrupt


def write_sweeps():
    Path("released_parts.py").write_text(USERS_CODE)
    cases = [dotted("env", env) | dotted("algorithm", algorithm) for env, algorithm in CASES.values()]
    file = write("families", env=RADAR["id"], algorithm="sac", lockstep=True, sweep={"family": cases})
    finished = sweep(file, out="finished")
    sweeping.run_stage = stop_halfway
    with contextlib.suppress(KeyboardInterrupt):
        sweep(file, out="half")

    expected = {}
    for name, trial in zip(CASES, finished["trials"], strict=True):
        assert trial["status"] == "finished", trial
        policy = load_policy(trial["checkpoint"], trusted=True)
        observations = OBSERVATIONS.get(name, [])
        actions = [policy(observation) for observation in observations]
        folder = Path(trial["checkpoint"]).name
        expected[name] = {"folder": folder, "return": trial["return"], "observations": observations, "actions": actions}
    return expected


def write_single_results():
    run = train(write("single", env=RADAR, algorithm={"id": "sac-adper", **REPLAY}), out="finished")
    scores = evaluate(run["checkpoint"], over=["env.noise=0"], out="finished")
    records = trials(run["checkpoint"], file="simulation.csv", levels="-8:4:4", count=50, out="finished")
    generate("example-2", seed=1).to_csv("records.csv", index=False)
    fusion = save(fuse("records.csv", require=10, draws=500), "finished")
    campaign = save_plan(plan(require=10, inflection=6, steepness=1, ray=False), "finished")
    return {"train": run, "evaluate": scores, "trials": records, "fusion": fusion, "plan": campaign}


def anonymous(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    name = Path(member.name).name
    return None if name.startswith(".") or name == "__pycache__" else member


if __name__ == "__main__":
    HOME.mkdir()
    with contextlib.chdir(HOME):
        start_ray(cpus=1)
        expected = write_single_results() | {"cases": write_sweeps()}
        Path("expected.json").write_text(json.dumps(expected, indent=1, default=lambda array: array.tolist()))
        with tarfile.open(ARCHIVE, "w:xz", preset=9) as archive:
            for path in sorted(Path().iterdir()):
                archive.add(path, filter=anonymous)
    shutil.rmtree(HOME)
