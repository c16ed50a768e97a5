"""A real `mlflow server` whose files go to a real S3 store, SeaweedFS. `make test-s3` runs it on loopback alone."""

import contextlib
import json
import os
import select
import socket
import sys
import time
from pathlib import Path

import mlflow
import numpy as np
import psutil
import pytest

from jamlab.algorithms import load_policy

pytestmark = pytest.mark.s3
SERVER, STORE, KEYS = "http://127.0.0.1:5000", "http://127.0.0.1:8333", {"accessKey": "test", "secretKey": "test"}
STORES = {
    "by the client": ["--no-serve-artifacts", "--default-artifact-root", "s3://runs"],
    "through the server": ["--artifacts-destination", "s3://runs"],
}


@contextlib.contextmanager
def running(command, folder, ready):
    with (folder / "servers.log").open("ab") as log:
        process = psutil.Popen(command, cwd=folder, stdout=log, stderr=log)
    try:
        deadline = time.monotonic() + 180
        while True:
            with contextlib.suppress(Exception):
                ready()
                break
            assert process.poll() is None and time.monotonic() < deadline, (folder / "servers.log").read_text()[-2000:]
            time.sleep(0.5)
        yield
    finally:
        for each in [*process.children(recursive=True), process]:
            each.kill()
        process.wait()


def s3_store(folder):
    import boto3

    def takes_a_file():
        s3 = boto3.client("s3", endpoint_url=STORE)
        if not s3.list_buckets()["Buckets"]:
            s3.create_bucket(Bucket="runs")
        s3.put_object(Bucket="runs", Key="probe", Body=b"x")

    (folder / "s3.json").write_text(
        json.dumps({"identities": [{"name": "test", "credentials": [KEYS], "actions": ["Admin"]}]})
    )
    options = ["-ip=127.0.0.1", "-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-volume.max=32"]
    return running(["weed", "server", "-dir=.", "-s3", "-s3.config=s3.json", *options], folder, takes_a_file)


@pytest.fixture(params=STORES)
def client(request, tmp_path, monkeypatch):
    assert [name for name, link in psutil.net_if_stats().items() if link.isup] == ["lo"], "run `make test-s3`"
    variables = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "MLFLOW_S3_ENDPOINT_URL": STORE}
    variables |= {"AWS_EC2_METADATA_DISABLED": "true", "AWS_MAX_ATTEMPTS": "2"}
    for name, value in (variables | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}).items():
        monkeypatch.setenv(name, value)
    command = [sys.executable, "-m", "mlflow", "server", "--backend-store-uri", "sqlite:///server.db", "--workers", "1"]
    with running(
        command + STORES[request.param], tmp_path, lambda: socket.create_connection(("127.0.0.1", 5000)).close()
    ):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", SERVER)
        yield mlflow.MlflowClient(SERVER)


def test_metrics_arrive_without_the_store_and_files_follow(client, guessing, jamlab_command, tmp_path):
    def command(*arguments, **options):
        done = jamlab_command(*arguments, "--json", **options)
        assert done.returncode == 0 and "Traceback" not in done.stderr and "jamlab ui" not in done.stderr, done.stderr
        result = json.loads(done.stdout)
        assert f"{SERVER}/#/runs/{result['mlflow_run_id']}" in done.stderr
        return result, done.stderr

    def files(result):
        return {file.path for file in client.list_artifacts(result["mlflow_run_id"])}

    fuse = "fuse", "example", "--require", 9, "--no-report"
    (sweep, said), (fusion, also) = command("sweep", guessing()), command(*fuse)
    assert "warning: MLflow is missing files" in said and "MLflow did not take its files" in also
    for trial in sweep["trials"]:
        curve = json.loads(Path(trial["checkpoint"], "record.json").read_text())["curve"]
        logged = client.get_metric_history(trial["mlflow_run_id"], "return")
        assert sorted((point.step, point.value) for point in logged) == [(row["step"], row["return"]) for row in curve]
    results = [sweep, fusion, *sweep["trials"]]
    runs = [client.get_run(each["mlflow_run_id"]) for each in results]
    assert {run.info.status for run in runs} == {"FINISHED"} and sweep["mlflow_model"] is None
    assert runs[0].data.metrics["best_iqm"] == sweep["groups"][0]["iqm"]
    assert runs[1].data.metrics["inflection.median"] == fusion["inflection"]["median"]

    with s3_store(tmp_path):
        if runs[0].info.artifact_uri.startswith("s3:"):
            (bare := tmp_path / "bare").mkdir()
            (bare / "boto3.py").write_text("raise ModuleNotFoundError(\"No module named 'boto3'\")")
            assert "jamlab[s3]" in command(*fuse, env=os.environ | {"PYTHONPATH": str(bare)})[1]
            with socket.create_server(("127.0.0.1", 0)) as metadata:  # stands in for a cloud's metadata address
                keyless = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
                keyless["AWS_EC2_METADATA_SERVICE_ENDPOINT"] = f"http://127.0.0.1:{metadata.getsockname()[1]}"
                assert "set AWS_ACCESS_KEY_ID" in command(*fuse, env=keyless | {"HOME": str(bare)})[1]
                assert select.select([metadata], [], [], 0)[0] == []
        assert not any(map(files, results))
        (sweep, said), (fusion, also) = command("sweep", guessing()), command(*fuse)
        assert "MLflow is missing" not in said and "MLflow did not" not in also
        everything = client.search_runs([each.experiment_id for each in client.search_experiments()])
        assert {run.info.run_id for run in everything} == {run.info.run_id for run in runs}
        assert "report.html" in files(sweep) and "result.json" in files(fusion)
        assert all("policy.npz" in files(trial) for trial in sweep["trials"])

        logged, _ = command("model", sweep["folder"], "--register", "guess")
        assert logged["mlflow_model"] == sweep["mlflow_model"]
        seen, policy = np.array([[-1], [1]], "f"), load_policy(logged["checkpoint"])
        assert mlflow.pyfunc.load_model(logged["registered"]).predict(seen).tolist() == list(map(policy, seen))
    assert not (tmp_path / "runs" / "mlflow.db").exists()
