from pathlib import Path

import numpy as np
import pytest

from jamlab import experiments
from jamlab.algorithms import ADPERBuffer, load_policy
from jamlab.experiments.store.groups import group_trials
from jamlab.experiments.store.trial_folder import TrialFolder
from jamlab.reproduction import mode_decision
from jamlab.reproduction.claims import Findings
from jamlab.reproduction.mode_decision_recognition import recognition_study


def test_recognition_holds():
    findings = Findings("")
    recognition_study(findings)
    assert [claim.verdict for claim in findings.sections[0].claims] == ["holds"] * 3


def test_the_unlearnable_share_is_what_the_buffer_draws(ray_session, tmp_path):
    algorithm = {"id": "sac-per", "hidden": [8], "warmup": 2000, "batch_size": 64}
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
    assert share > 0.01
    assert share == pytest.approx(np.mean(unlearnable), rel=0.1)
