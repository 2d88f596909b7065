import pytest

from support.reviews import Shelf


@pytest.fixture
def shelf(tmp_path):
    return Shelf(tmp_path)
