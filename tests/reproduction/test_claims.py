import json
import math

import numpy as np
import pytest

from jamlab.errors import InputError
from jamlab.pages import new_figure
from jamlab.reproduction import reproduce
from jamlab.reproduction.claims import Claim, Estimate, Findings, bootstrap, write_report
from jamlab.reproduction.job import Job
from jamlab.tracking import connection


@pytest.mark.parametrize(
    ("claim", "verdict"),
    [
        (Claim.near("", 10, Estimate(10.2, 9.5, 10.9), 1), "holds"),
        (Claim.near("", 10, Estimate(10.2, 8.5, 10.9), 1), "cannot tell"),
        (Claim.near("", 10, Estimate(12, 11.5, 12.5), 1), "does not hold"),
        (Claim.above("", None, Estimate(2, 1, 3)), "holds"),
        (Claim.above("", None, Estimate(1, -1, 3)), "cannot tell"),
        (Claim.above("", None, Estimate.exact(0)), "does not hold"),
        (Claim.below("", None, Estimate(2, 1, 3), 4), "holds"),
        (Claim.below("", None, Estimate(2, 1, 3)), "does not hold"),
        (Claim.below("", None, Estimate.exact(math.nan)), "cannot tell"),
        (Claim.above("", None, bootstrap(np.mean, [5.0])), "cannot tell"),
    ],
)
def test_verdict_follows_from_the_interval(claim, verdict):
    assert claim.verdict == verdict


def test_bootstrap_matches_the_normal_interval_and_keeps_pairs():
    sample = np.random.default_rng(1).normal(size=400)
    estimate = bootstrap(np.mean, sample)
    assert estimate.high - estimate.low == pytest.approx(2 * 1.96 * sample.std() / 20, rel=0.1)
    paired = bootstrap(lambda a, b: a.mean() - b.mean(), sample + 1, sample, paired=True)
    assert paired == pytest.approx((1, 1, 1))


def test_finished_steps_are_not_run_again(tmp_path):
    job = Job(tmp_path, tmp_path, False, None)
    assert job.cached("step", {"size": 1}, lambda: np.arange(2)) == [0, 1]
    assert job.cached("step", {"size": 1}, lambda: "again") == [0, 1]
    assert job.cached("step", {"size": 2}, lambda: "other settings") == "other settings"


def test_unknown_paper_is_refused_before_any_work(tmp_path):
    with pytest.raises(InputError, match="did you mean 'fusion'"):
        reproduce("fuson", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_report_reaches_every_format_and_mlflow(tmp_path):
    findings = Findings("A paper")
    section = findings.section("A study", "Two seeds.")
    section.claim(Claim.near("Return | noise", 7.0, Estimate(3.0, 2.0, 4.0), 1.0))
    section.figure("blank", new_figure()[0], "Nothing")

    summary = write_report(findings, "fusion", tmp_path / "fusion", tmp_path, quick=True)

    markdown = (tmp_path / "fusion/report.md").read_text()
    assert r"| Return \| noise | 7 | 3 [2, 4] | 6 to 8 | does not hold |" in markdown
    assert "underpowered" in markdown
    assert "underpowered" in (tmp_path / "fusion/report.html").read_text()
    assert json.loads((tmp_path / "fusion/report.json").read_text())["claims"][0]["verdict"] == "does not hold"
    assert (tmp_path / "fusion/figures/blank.png").read_bytes().startswith(b"\x89PNG")
    assert connection.connect(tmp_path).client.get_run(summary["mlflow_run_id"]).data.metrics["does not hold"] == 1
