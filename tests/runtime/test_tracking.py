import math

from jamlab.runtime import tracking


def test_awkward_names_values_and_sizes(tmp_path):
    tracker = tracking.connect(tmp_path)
    run_id = tracker.start_run(tracker.experiment("a 'name'"), "run")
    points = [("loss[0]", step / 2, 1000, step) for step in range(1500)] + [("loss[0]", -math.inf, 1000, 1500)]
    for _ in range(2):
        tracker.log(run_id, {"group": {f"key{index}": index for index in range(150)}}, points)
    assert len(tracker.client.get_run(run_id).data.params) == 150
    assert sorted(point.step for point in tracker.client.get_metric_history(run_id, "loss_0_")) == list(range(1500))


def test_a_deleted_experiment_is_usable_again(tmp_path):
    tracker = tracking.connect(tmp_path)
    tracker.client.delete_experiment(tracker.experiment("study"))
    assert tracker.client.get_run(tracker.log_run("study", "run", {}, {"score": 1})).data.metrics == {"score": 1}
