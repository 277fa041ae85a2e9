import sys

import pytest

from holdshort.cli.common import terminal
from holdshort.contracts.health import State


@pytest.mark.parametrize(
    ("is_terminal", "no_color", "printed"),
    [(True, "", "\x1b[32mok\x1b[0m\n"), (True, "1", "ok\n"), (False, "", "ok\n")],
)
def test_colour_needs_a_terminal(capsys, monkeypatch, is_terminal, no_color, printed):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: is_terminal)
    monkeypatch.setenv("NO_COLOR", no_color)
    terminal.say_table([[State.OK]])
    assert capsys.readouterr().out == printed


@pytest.mark.parametrize(("is_terminal", "printed"), [(True, "\r100 read\r\x1b[K"), (False, "")])
def test_a_running_count_needs_a_terminal_and_is_erased(capsys, monkeypatch, is_terminal, printed):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    monkeypatch.setattr(terminal, "_QUIET_SECONDS", 0)
    assert list(terminal.counting(range(150), "read")) == list(range(150))
    assert capsys.readouterr() == ("", printed)
