import pytest

from support.federations import Trained, params_with
from support.memorising import MEMORISING, wide_records


@pytest.fixture(scope="session")
def memorised(tmp_path_factory):
    return Trained(wide_records(), params_with(MEMORISING), tmp_path_factory.mktemp("memorised"))
