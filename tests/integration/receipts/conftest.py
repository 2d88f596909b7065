import pytest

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
