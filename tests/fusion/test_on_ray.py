import numpy as np

from jamlab.fusion import EXAMPLE, fuse, study
from jamlab.fusion.parallel import process_name


def test_chains_run_in_several_workers_with_the_same_draws(ray_session):
    local = fuse(EXAMPLE, draws=100, seed=7)
    assert local.diagnostics.workers == {process_name()}
    assert local.diagnostics.extensions > 0  # so the chains' state has to travel between tasks too
    # Ray may give all of a short job to one worker while the other is still starting.
    for _ in range(20):
        remote = fuse(EXAMPLE, draws=100, seed=7, ray=True)
        if len(remote.diagnostics.workers) > 1:
            break
    assert len(remote.diagnostics.workers) > 1
    assert process_name() not in remote.diagnostics.workers
    for name, draws in local.posterior().items():
        np.testing.assert_array_equal(remote.posterior()[name], draws)
    assert not np.array_equal(fuse(EXAMPLE, draws=100, seed=8).curves.beta, local.curves.beta)


def test_a_studys_repetitions_run_as_tasks_with_the_same_scores(ray_session):
    local, remote = (study("example-1", ["robust", "paper"], 12, draws=300, ray=ray) for ray in (False, True))
    assert remote.to_dict() == local.to_dict()
    assert process_name() not in remote.workers
