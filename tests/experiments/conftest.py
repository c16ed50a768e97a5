import shutil
from pathlib import Path

import pytest
import yaml


@pytest.fixture
def guessing(tmp_path):
    """Writes an experiment on a user's own environment, beside its module, and returns the file."""

    def write(**changes):
        shutil.copy(Path(__file__).with_name("own_env.py"), tmp_path)
        algorithm = {"id": "sac-adper", "hidden": [8], "batch_size": 16, "warmup": 50, "actor_learning_rate": 0.01}
        algorithm["critic_learning_rate"] = 0.01
        content = {
            "env": {"id": "own_env:Guess-v0"},
            "algorithm": algorithm,
            "steps": 200,
            "score_every": 50,
            "seeds": 2,
        }
        (tmp_path / "guess.yaml").write_text(yaml.safe_dump(content | changes))
        return tmp_path / "guess.yaml"

    return write
