"""Where a config's settings come from."""

import pytest

from jamlab.algorithms import DDQNConfig, PPOConfig

MODULE = """
from jamlab.envs import Evaluator, register_evaluator

class Advice(Evaluator):
    @classmethod
    def algorithm_settings(cls, algorithm_id, options):
        return {"gamma": 0.25}

register_evaluator(f"{__name__}-v0", Advice)
"""


@pytest.mark.parametrize("config_type", [DDQNConfig, PPOConfig])
def test_an_environment_recommends_settings_before_its_module_was_imported(config_type, tmp_path, monkeypatch):
    name = f"advice_for_{config_type.__name__}"
    (tmp_path / f"{name}.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    config = config_type().environment(f"{name}:{name}-v0")
    assert config.gamma == 0.25
    assert config.training(gamma=0.5).gamma == 0.5
