from pathlib import Path

from jamlab.experiments.reproduction import reproduce


def test_the_quick_form_judges_the_paper_and_resumes(tmp_path):
    first = reproduce("fusion", tmp_path, quick=True)

    verdicts = {claim["statement"]: claim["verdict"] for claim in first["claims"]}
    assert verdicts["Mean RMSE of beta"] == "holds"
    assert verdicts["The paper's method beats beta (ratio of mean RMSE)"] == "holds"
    assert "underpowered" in Path(first["report"]).read_text()
    folder = Path(first["report"]).parent
    assert {path.stem for path in folder.glob("figures/*")} == {"single-stage", "example-1", "example-2", "rmse-study"}

    lost, *kept = sorted(folder.glob("steps/*.json"))
    lost.unlink()
    written = [path.stat().st_mtime_ns for path in kept]
    assert reproduce("fusion", tmp_path, quick=True)["claims"] == first["claims"]
    assert lost.exists() and [path.stat().st_mtime_ns for path in kept] == written
