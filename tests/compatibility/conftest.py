import shlex
import sys
from importlib.metadata import entry_points

import pytest


@pytest.fixture
def run_command(monkeypatch, capsys):
    """Run a `daypart` command line through its entry point, in process, and return its output."""
    [entry_point] = entry_points(group="console_scripts", name="daypart")

    def run_command(command_line):
        monkeypatch.setattr(sys, "argv", shlex.split(command_line, comments=True))
        with pytest.raises(SystemExit) as exit_info:
            sys.exit(entry_point.load()())
        output = capsys.readouterr()
        assert not exit_info.value.code, output.err
        return output.out

    return run_command
