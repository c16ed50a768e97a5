import io
import sys

import pytest

from jamlab import progress
from jamlab.progress import counted, showing_progress


def nested():
    return [(outer, inner) for outer in counted("ab", "settings") for inner in counted([1, 2], "seeds")]


def test_a_log_gets_the_loops_once_they_have_taken_long(monkeypatch, capsys):
    with showing_progress():
        assert nested() == [("a", 1), ("a", 2), ("b", 1), ("b", 2)]
    monkeypatch.setattr(progress, "LOG_SECONDS", 0)
    nested()
    assert capsys.readouterr() == ("", "")
    with showing_progress():
        nested()
    out, lines = capsys.readouterr()
    assert not out and "1/2 settings, 1/2 seeds" in lines.splitlines()


def test_a_terminal_is_left_clean_after_an_error(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "FIRST_SECONDS", 0)
    with pytest.raises(ZeroDivisionError), showing_progress():
        [1 / number for number in counted([1, 0], "levels")]
    assert "/2 levels" in terminal.getvalue() and terminal.getvalue().endswith("\x1b[2K") and sys.stderr is terminal
