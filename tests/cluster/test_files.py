from pathlib import Path

import pytest
import yaml
from ray.autoscaler._private.util import prepare_config, validate_config

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("name", ["cluster.yaml", "cluster/aws.yaml"])
def test_cluster_files_fit_rays_schema(name):
    config = yaml.safe_load((ROOT / name).read_text())
    # Filling in a cloud's defaults needs its SDK; this is the one default that validation insists on.
    local = config["provider"]["type"] == "local"
    validate_config(prepare_config(config) if local else config | {"cluster_synced_files": []})
    assert config["auth_mode"] == "token"
    assert all((ROOT / source).exists() for source in config["file_mounts"].values())
    with pytest.raises(Exception, match="max_wrokers"):
        validate_config(config | {"max_wrokers": 1})


def test_teardown_refuses_a_cloud_file(jamlab_command):
    done = jamlab_command("cluster", "down", ROOT / "cluster/aws.yaml")
    assert done.returncode == 2 and "ray down" in done.stderr
