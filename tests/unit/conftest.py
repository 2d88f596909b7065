import json

import pytest


@pytest.fixture
def save(tmp_path):
    """Write text, bytes or a JSON value to a file under the test's folder."""

    def write(name, content=b"pixels"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        content = content if isinstance(content, str | bytes) else json.dumps(content)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write
