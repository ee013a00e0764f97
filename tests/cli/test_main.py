import subprocess
import sys

import pytest

from daypart.cli.main import COMMANDS, main


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command, capsys):
    with pytest.raises(SystemExit) as exit_info:
        main([command, "--help"])
    assert exit_info.value.code == 0
    assert f"usage: daypart {command}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("module", "slow_libraries"),
    [
        ("main", "pydantic numpy rich"),
        ("profile", "numba pandas faust matplotlib"),
        ("send", "numba faust redis"),
        ("validate", "numba confluent_kafka matplotlib"),
    ],
)
def test_quick_commands_do_not_import_slow_libraries(module, slow_libraries):
    code = f"import sys, daypart.cli.{module}; print(*sys.modules)"
    process = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not set(slow_libraries.split()) & set(process.stdout.split())


def test_invalid_setting_prints_one_line_that_names_its_variable(monkeypatch, capsys):
    monkeypatch.setenv("DAYPART_HISTORY", "lots")
    assert main(["profile", "u"]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert "DAYPART_HISTORY" in line
