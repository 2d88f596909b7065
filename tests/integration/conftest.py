import sys

import pytest

from rescind.cli import main


@pytest.fixture
def rescind(monkeypatch, capsys):
    """Runs the command in this process, and returns what it printed."""

    def run(*arguments, status=0):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["rescind", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        printed = "".join(capsys.readouterr())
        assert stopped.value.code == status, printed
        return printed

    return run
