"""Files, MLflow and the commands."""

import base64
import csv
import hashlib
import json
import re
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from jamlab.cli.app import main
from jamlab.fusion import EXAMPLE, fuse, gain, generate, plan, save
from jamlab.fusion.sampling import chains
from jamlab.tracking import connection


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Run the command line in this process, which saves loading numba and MLflow again."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["jamlab", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run


def test_fuse_prints_json_writes_files_and_logs_a_run(command, tmp_path):
    status, output, errors = command(
        "fuse", "example", "--json", "--seed", 3, "--require", 9, "--at", 7.2, "--weight", "ms=0.5"
    )
    printed = json.loads(output)
    assert status == 0 and "warning: conflict" in errors
    assert fuse(EXAMPLE, seed=3, require=9, at=7.2, weights={"ms": 0.5}).to_dict().items() <= printed.items()
    folder = Path(printed["folder"])
    assert json.loads((folder / "result.json").read_text()).items() <= printed.items()
    with (folder / "curve.csv").open() as stream:
        assert [float(row["mean"]) for row in csv.DictReader(stream)] == printed["curve"]["mean"]
    assert np.load(folder / "draws.npz")["inflection"].mean() == pytest.approx(printed["inflection"]["mean"])
    assert Path(printed["report"]).read_text().count("<img") == 9
    page = Path(printed["report"]).read_text()
    order = [
        "Verdict: not demonstrated",
        "a rate of at least",
        printed["data_sha256"],
        "Signature",
        "An estimate",
        "<img",
    ]
    assert sorted(order, key=page.index) == order
    client = connection.connect(tmp_path / "runs").client
    logged = client.get_run(printed["mlflow_run_id"]).data
    assert logged.params["input_sha256"] == hashlib.sha256(EXAMPLE.read_bytes()).hexdigest()
    assert logged.params["seed"] == "3" and logged.params["priors.inflection"] == printed["priors"]["inflection"]
    assert logged.metrics["inflection.mean"] == printed["inflection"]["mean"]

    other = save(fuse(EXAMPLE), tmp_path / "runs", tags={"training_run": "abc"}, report=False)
    assert other["folder"] != printed["folder"]
    assert client.get_run(other["mlflow_run_id"]).data.tags["training_run"] == "abc"

    status, output, _ = command("study", "no-bias", "--method", "beta", "--repetitions", 2, "--json")
    studied = json.loads(output)
    assert (
        client.get_run(studied["mlflow_run_id"]).data.metrics["beta.mean_rmse"]
        == studied["methods"]["beta"]["mean_rmse"]
    )


DOWNLOADS = r'text/csv[^,]*,([^"]*)'


@pytest.mark.slow
def test_stage_names_stay_text(tmp_path):
    names = {"MS": "<script>", "HWIL": r"_$\frac{$", "FT": "=1+1"}
    result = fuse(generate("example-1").replace(names), "paper", reference="=1+1", require=9)

    folder = Path(save(result, tmp_path, track=False)["folder"])

    html = (folder / "report.html").read_text()
    assert all("<script" not in text and "&lt;script&gt;" in text for text in (html, result._repr_html_()))
    embedded = [base64.b64decode(data).decode() for data in re.findall(DOWNLOADS, html)[-2:]]
    for text in [*embedded, (folder / "stages.csv").read_text(), (folder / "counts.csv").read_text()]:
        assert {row["stage"] for row in csv.DictReader(text.splitlines())} == {"<script>", names["HWIL"], "'=1+1"}
    assert fuse(folder / "counts.csv", "paper", reference="=1+1", require=9).to_dict() == result.to_dict()


def test_a_tracking_server_that_is_down_costs_only_the_run(tmp_path, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        with pytest.warns(UserWarning, match="MLflow did not take it"):
            saved = save(fuse(EXAMPLE), tmp_path, report=False)
    assert saved["mlflow_run_id"] is None and (Path(saved["folder"]) / "result.json").exists()


@pytest.mark.slow
def test_a_stuck_chain_withholds_the_verdict_and_exits_1(command, monkeypatch):
    monkeypatch.setattr(chains, "_tuned", lambda directions, window: 0 * directions)
    status, output, errors = command("fuse", "example", "--require", 10, "--draws", 50, "--no-track", "--json")
    printed = json.loads(output)
    assert status == 1 and "diagnostics failed" in errors
    assert printed["verdict"]["status"] == "withheld" and printed["diagnostics"]["extensions"] == 5
    assert "do not use this result" in Path(printed["report"]).read_text()


def test_bad_input_exits_2_and_leaves_nothing(command, tmp_path):
    (tmp_path / "bad.csv").write_text("sir,successes,trials\n0,11,10\n")
    assert command("fuse", "bad.csv") == (2, "", "error: bad.csv, row 2: 11 successes in 10 trials\n")
    assert command("fuse", "example", "--out", "bad.csv/runs")[:2] == (2, "")
    assert command("fuse", "example", "--weight", "0.5")[:2] == (2, "")
    assert command("study", "exampel-1")[:2] == (2, "")
    assert [path.name for path in tmp_path.iterdir()] == ["bad.csv"]


QUICK = ("--no-track", "--no-report", "--draws", 500)


def test_check_and_several_requirements_by_condition(command, tmp_path):
    rows = ["jammer,sir (dB),successes,trials", "spot,4,20,40", "spot,8,40,40", "noise,4,2,40", "noise,8,31,40"]
    (tmp_path / "field.csv").write_text("\n".join(rows))
    asked = ("fuse", "field.csv", *QUICK, "--by", "jammer", "--require", "8:0.5")
    assert command(*asked, "--check")[0] == command(*asked, "--require", 8)[0] == 0
    status, output, errors = command(*asked, "--require", 8, "--check", "--json")
    conditions = json.loads(output)["conditions"]
    assert status == 3 and "Verdict for 'noise': NOT MET. At least 90% success at 8 dB" in errors
    assert {key: [each["status"] for each in found["verdicts"]] for key, found in conditions.items()} == {
        "noise": ["demonstrated", "not met"],
        "spot": ["demonstrated", "demonstrated"],
    }
    assert conditions["noise"]["verdict"]["status"] == "not met"
    assert conditions["noise"]["folder"] != conditions["spot"]["folder"]
    assert command("fuse", "field.csv", "--check")[:2] == (2, "")


@pytest.mark.parametrize(
    "arguments",
    [
        ("fuse", "example", "--rate", 0.8, "--rate=0.9"),
        ("fuse", "example", "--sir-column", "a", "--level-column", "b"),
        ("fuse", "example", "--ray", "--no-ray"),
        ("sweep", "quickstart", "--out", "a", "--out", "b"),
    ],
)
def test_a_repeated_option_never_drops_its_earlier_value(command, arguments):
    status, _, errors = command(*arguments)
    assert status == 2 and "is given twice" in errors


@pytest.mark.slow
def test_gain_and_plan_give_what_python_gives(command, tmp_path):
    old = generate("single-stage")
    old.to_csv(tmp_path / "old.csv", index=False)
    old.assign(sir=old.sir - 2).to_csv(tmp_path / "new.csv", index=False)
    status, output, errors = command("gain", "new.csv", "old.csv", "--rate", 0.7, "--unit", "dB", "--json")
    expected = gain(*(fuse(tmp_path / name, unit="dB") for name in ("new.csv", "old.csv")), rate=0.7)
    printed = json.loads(output)
    logged = connection.connect(tmp_path / "runs").client.get_run(printed.pop("mlflow_run_id"))
    assert (status, printed) == (0, expected) and "Gain at 70% success: 2.0" in errors
    assert logged.data.metrics["gain.median"] == expected["median"]
    status, output, _ = command("plan", "--require", 11, "--inflection", 6, "--steepness", 1, "--no-ray", "--json")
    planned = json.loads(output)
    assert status == 0 and plan(require=11, inflection=6, steepness=1, ray=False).to_dict().items() <= planned.items()
    logged = connection.connect(tmp_path / "runs").client.get_run(planned["mlflow_run_id"])
    assert logged.data.metrics["trials"] == planned["trials"]
    assert f"Plan: {planned['trials']} trials" in Path(planned["report"]).read_text()


@pytest.mark.slow
def test_a_column_of_conditions_gets_a_line_to_copy_that_works(command, tmp_path):
    (tmp_path / "my field.csv").write_text("crew name,sir,successes,trials\nA,10,40,40\nB,10,19,20\n")
    for asked in (("fuse", "my field.csv", *QUICK), ("plan", "my field.csv", "--no-track")):
        status, _, errors = command(*asked, "--require", 10)
        assert status == 2 and "what is the column 'crew name'?" in errors
        lines = [shlex.split(line, comments=True) for line in errors.splitlines()[1:]]
        assert [line[-2] for line in lines] == ["--by", "--group", "--ignore"]
        assert [command(*line[1:])[0] for line in lines] == [0, 0, 0]


def test_a_simulation_alone_fails_the_check(command, tmp_path):
    (tmp_path / "runs.csv").write_text("stage,sir,successes,trials\nSimulation,5,90,200\nSimulation,9,199,200\n")
    status, output, _ = command("fuse", "runs.csv", *QUICK, "--require", 9, "--check")
    assert status == 3 and "there are no field trials" in output
    status, output, _ = command("fuse", "runs.csv", *QUICK, "--require", 9, "--check", "--reference", "simulation")
    assert status == 0 and "DEMONSTRATED IN SIMULATION" in output


def test_the_commands_judge_by_a_plan_in_stages(command, tmp_path):
    planning = ("plan", "--require", 10, "--inflection", 6, "--steepness", 1, "--stages", 3, "--no-track", "--json")
    planned = json.loads(command(*planning)[1])
    first = planned["stages"][0]["trials"]
    for trials, expected in ((first - 1, 3), (first, 0)):
        (tmp_path / "field.csv").write_text(f"sir,successes,trials\n10,{trials},{trials}\n")
        assert command("fuse", "field.csv", "--plan", planned["folder"], "--check", "--no-track")[0] == expected
    status, _, errors = command("fuse", "field.csv", "--plan", "field.csv")
    assert status == 2 and "field.csv: is not a plan" in errors


@pytest.mark.slow
def test_the_page_has_one_answer_and_a_sweeps_formats(tmp_path):
    rows = {"sir": [-18, -12, -6], "successes": [87, 90, 100], "trials": 100}
    result = fuse(pd.DataFrame(rows), require=[-11.9, "-6:0.95"], draws=500)
    folder = Path(save(result, tmp_path, formats=["pdf"], track=False)["folder"])
    sheets, estimate = (folder / "report.html").read_text().split("An estimate from the fitted curve")
    assert sheets.count('<section class="sheet">') == sheets.count("<span>Signature") == 2
    assert "sign the test&#39;s verdict" in sheets
    assert "confidence" not in re.sub(r"<pre>.*</pre>", "", estimate, flags=re.DOTALL)
    assert not re.search("inflection|β|beta", re.sub(r'<pre>.*</pre>|"data:[^"]*"', "", estimate, flags=re.DOTALL))
    assert {"record.csv", "record.tex", "record.md", "estimates.tex", "methods.svg", "methods.pdf"} <= {
        path.name for path in folder.glob("*/*")
    }


@pytest.mark.slow
def test_saved_counts_keep_their_days_and_unit(tmp_path):
    field = {"name": "FT", "inflection": 6, "steepness": 1, "levels": [4, 6, 9], "trials": 10}
    records = generate({"stages": [field | {"name": "MS"}, field | {"days": {"count": 3, "sd": 1}}]})
    result = fuse(records, unit="<km>", log=True, require=9, draws=300)
    saved = save(result, tmp_path, track=False)
    again = fuse(Path(saved["folder"]) / "counts.csv", log=True, require=9, draws=300).to_dict()
    assert [again[key] for key in ("unit", "curve", "verdict")] == [saved[key] for key in ("unit", "curve", "verdict")]
    assert "9 &lt;km&gt;" in Path(saved["report"]).read_text()


def test_generate_replaces_nothing_unasked(command, tmp_path):
    assert [command("generate", "example-1", "data.csv")[0] for _ in range(2)] == [0, 0]
    first = (tmp_path / "data.csv").read_bytes()
    assert command("generate", "example-2", "data.csv")[0] == 2
    assert (tmp_path / "data.csv").read_bytes() == first
    assert command("generate", "example-2", "data.csv", "--overwrite")[0] == 0
    assert (tmp_path / "data.csv").read_text() == EXAMPLE.read_text()


@pytest.mark.slow
def test_a_small_job_loads_nothing_heavy():
    script = "import sys, jamlab.fusion as f; f.fuse(f.EXAMPLE).to_dict(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"ray", "torch", "mlflow", "pandas", "matplotlib"} & set(loaded)


def test_arviz_takes_the_draws():
    result = fuse(EXAMPLE)
    posterior = result.to_arviz().posterior
    assert dict(posterior.sizes) == {"chain": 4, "draw": 2500}
    np.testing.assert_array_equal(posterior["stage_1_beta"], result.fit.by_stage["MS"].beta)


def test_a_level_by_level_method_claims_no_curve_and_no_chains(tmp_path):
    page = Path(save(fuse(EXAMPLE, "beta", require=10, draws=300), tmp_path, track=False)["report"]).read_text()
    assert "a rate at each level" in page and not any(text in page for text in ("logit link", "R-hat", ">none<"))
