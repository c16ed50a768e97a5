from pathlib import Path

import pytest

from jamlab.reproduction import reproduce


@pytest.mark.slow
def test_the_quick_form_judges_the_paper(tmp_path):
    summary = reproduce("fusion", tmp_path, quick=True)

    verdicts = {claim["statement"]: claim["verdict"] for claim in summary["claims"]}
    assert verdicts["Mean RMSE of beta"] == "holds"
    assert verdicts["The paper's method beats beta (ratio of mean RMSE)"] == "holds"
    assert "underpowered" in Path(summary["report"]).read_text()
    folder = Path(summary["report"]).parent
    assert {path.stem for path in folder.glob("figures/*")} == {"single-stage", "example-1", "example-2", "rmse-study"}
