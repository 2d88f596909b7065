from pathlib import Path

import pytest
import yaml


@pytest.fixture(scope="session")
def checkout():
    return Path(__file__).parents[3]


@pytest.fixture(scope="session")
def services(checkout):
    return yaml.safe_load((checkout / "infra/compose.yaml").read_text())["services"]
