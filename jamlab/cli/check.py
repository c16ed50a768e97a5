"""`jamlab check`."""

from jamlab.cli.common import JsonOption, SetOption, print_json, quiet_stdout, say
from jamlab.cli.experiments import ExperimentArgument


def check(experiment: ExperimentArgument, overrides: SetOption = None, as_json: JsonOption = False) -> None:
    """Hold an experiment's evaluator and algorithm to their contracts."""
    from jamlab import experiments
    from jamlab.experiments.spec.resolver import Resolver

    with quiet_stdout(as_json):
        resolver = Resolver(experiments.load_experiment(experiment, overrides))
        kept = {
            "evaluator": experiments.check_evaluator(resolver.env(resolver.base_params())),
            "algorithm": experiments.check_algorithm(experiment, overrides),
        }
    for subject, promises in kept.items():
        say("\n  ".join([f"The {subject} keeps its contract:", *promises]), as_json)
    if as_json:
        print_json(kept)
