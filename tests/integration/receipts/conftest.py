import sys

import pytest

from rescind.cli import main
from support.receipts import CERTIFIED, EMPIRICAL, Books


@pytest.fixture
def books(tmp_path):
    """Version 1 is the champion."""
    books = Books(tmp_path / "workspace")
    books.train()
    books.reconcile()
    return books


@pytest.fixture
def three(books):
    """R1 is closed as exact, R2 as certified and R3 as empirical."""
    books.file("ada")
    books.erase()
    books.file("bo")
    books.erase("fedremoval", CERTIFIED)
    books.file("cy")
    books.promote(books.erase("finetune", EMPIRICAL))
    return books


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
