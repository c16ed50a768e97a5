"""SAC-ADPER as an ordinary RLlib algorithm, under a plain `tune.Tuner`."""

from pathlib import Path

from ray import tune

from jamlab.algorithms import SACADPERConfig
from jamlab.runtime import start_ray

start_ray()  # on loopback; give an address to join a cluster
config = (
    SACADPERConfig()
    .environment("jamlab/ModeDecision-v0", env_config={"noise": 0.75})
    .training(priority_exponent=tune.grid_search([0.4, 0.8]))
    .debugging(seed=0)
)
results = tune.Tuner(
    config.algo_class,
    param_space=config,
    tune_config=tune.TuneConfig(metric="env_runners/episode_return_mean", mode="max", reuse_actors=True),
    run_config=tune.RunConfig(stop={"training_iteration": 3}, storage_path=str(Path("runs/tune").resolve()), verbose=0),
).fit()
print("best starting exponent:", results.get_best_result().config["priority_exponent"])
