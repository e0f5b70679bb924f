import signal
import sys

import pytest

from tests.cli.commands import Shell
from tilewright.cli.main import main


@pytest.fixture
def shell(tmp_path):
    with Shell(tmp_path) as shell:
        yield shell


@pytest.fixture
def call(tmp_path, monkeypatch, capsys):
    """Runs a command in this process, which is quicker, and gives its exit code, output and error output."""
    monkeypatch.setenv("TILEWRIGHT_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("TILEWRIGHT_SERVER", raising=False)
    monkeypatch.setattr(signal, "signal", lambda *_: None)  # the handlers stay pytest's

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["tilewright", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return call
