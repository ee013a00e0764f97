import numpy as np

from daypart.cli import schema
from daypart.cli.main import main


def test_failed_allocation_prints_one_line(monkeypatch, capsys):
    monkeypatch.setattr(schema, "run", lambda _: np.empty(1 << 60, np.uint8))
    assert main(["schema", "openapi"]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert line.startswith("daypart: out of memory (Unable to allocate 1.00 EiB")
