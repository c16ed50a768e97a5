"""`jamlab check`: the checks that a user's own evaluator and algorithm should pass."""

from jamlab.cli.common import ExperimentArgument, JsonOption, SetOption, print_json, quiet_stdout, say


def check(experiment: ExperimentArgument, overrides: SetOption = None, as_json: JsonOption = False) -> None:
    """Hold an experiment's evaluator and algorithm to their contracts."""
    from jamlab import experiments
    from jamlab.experiments.spec.resolver import Resolver

    with quiet_stdout(as_json):
        resolver = Resolver(experiments.load_experiment(experiment, overrides))
        env = resolver.env(resolver.base_params())
        kept = {
            "evaluator": experiments.check_evaluator(env),
            "algorithm": experiments.check_algorithm(experiment, overrides),
        }
    for subject, promises in kept.items():
        say("\n  ".join([f"The {subject} keeps its contract:", *promises]), as_json)
    if as_json:
        print_json(kept)
