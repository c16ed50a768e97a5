import errno
import threading

import pytest
from mlflow.exceptions import MlflowException
from mlflow.protos.databricks_pb2 import PERMISSION_DENIED

from jamlab.experiments.tracking import outbox


def test_a_job_that_fails_holds_back_no_other_and_is_tried_again(monkeypatch):
    monkeypatch.setattr(outbox, "RETRY_SECONDS", 0.01)
    box, sent, mended = outbox.Outbox(), [], threading.Event()

    def fails_until_mended():
        if not mended.is_set():
            raise OSError("away")
        sent.append("first")

    def lacks_a_module():
        raise ModuleNotFoundError("No module named 'boto3'")

    box.put("first", fails_until_mended)
    box.put("hopeless", lacks_a_module)
    box.put("second", lambda: (sent.append("second"), mended.set()))
    box.close(patience=600)
    assert sent == ["second", "first"]
    assert list(box.problems) == ["hopeless"] and "jamlab[s3]" in box.problems["hopeless"]


@pytest.mark.parametrize("error", [MlflowException("no", PERMISSION_DENIED), PermissionError(errno.EACCES, "no")])
def test_an_error_that_cannot_pass_is_not_waited_for(error):
    box, tries = outbox.Outbox(), []

    def refused():
        tries.append(error)
        raise error

    box.put("refused", refused)
    box.close(patience=600)
    assert len(tries) == 2 and list(box.problems) == ["refused"]
