"""Logging from the second process. Each test needs a new Python, since one that has imported MLflow forks none."""

import json
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest
from mlflow import MlflowClient

COMMAND = """
import atexit, multiprocessing, sys
from jamlab.cli.app import main

atexit.register(lambda: print("mlflow" in sys.modules, multiprocessing.active_children(), file=sys.stderr))
main()
"""
FAULTS = """
import json, multiprocessing, pathlib, warnings
from jamlab.tracking.result_runs import log_result
from jamlab.tracking.second_process import importing_mlflow

def log(files):
    with warnings.catch_warnings(record=True, action="always") as caught:
        run_id = log_result("runs", "faults", "run", {"noise": 0.5}, {"score": 2}, files)
    print(json.dumps([run_id, " ".join(str(each.message) for each in caught)]))

with importing_mlflow():
    log([pathlib.Path("late.txt")])
    pathlib.Path("late.txt").write_text("here now")
    log([pathlib.Path("late.txt")])
    [second] = multiprocessing.active_children()
    second.kill()
    second.join()
    log([])
"""
WAITING = """
from jamlab.tracking.second_process import importing_mlflow

with importing_mlflow():
    print("forked", flush=True)
    input()
"""


def run_python(folder, script, *arguments):
    done = subprocess.run([sys.executable, "-c", script, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.slow
def test_a_command_logs_its_whole_result_without_importing_mlflow(tmp_path):
    done = run_python(tmp_path, COMMAND, "fuse", "example", "--no-report", "--json")
    assert done.stderr.splitlines()[-1] == "False []"

    result = json.loads(done.stdout)
    client = MlflowClient(f"sqlite:///{tmp_path / 'runs' / 'mlflow.db'}")
    run = client.get_run(result["mlflow_run_id"])
    assert run.info.status == "FINISHED"
    assert run.data.metrics["inflection.median"] == result["inflection"]["median"]
    assert run.data.params["data_sha256"] == result["data_sha256"]
    assert "result.json" in [file.path for file in client.list_artifacts(run.info.run_id)]


@pytest.mark.slow
def test_a_fault_in_the_second_process_or_its_death_is_a_warning(tmp_path):
    lacking, repeated, orphaned = map(json.loads, run_python(tmp_path, FAULTS).stdout.splitlines())
    run_id, warning = lacking
    assert "did not take its files" in warning and "late.txt" in warning
    assert repeated == [run_id, ""]
    client = MlflowClient(f"sqlite:///{tmp_path / 'runs' / 'mlflow.db'}")
    assert [file.path for file in client.list_artifacts(run_id)] == ["late.txt"]
    assert orphaned[0] is None and "the process that logs has ended" in orphaned[1]


@pytest.mark.slow
def test_the_second_process_ends_when_the_command_is_killed():
    with subprocess.Popen([sys.executable, "-c", WAITING], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as command:
        assert command.stdout.readline() == b"forked\n"
        [second] = psutil.Process(command.pid).children()
        command.kill()
        try:
            # The output stays open for as long as the second process lives, so this fails if that is left behind.
            assert command.communicate(timeout=120)[0] == b""
        finally:
            with suppress(psutil.NoSuchProcess):
                second.kill()
