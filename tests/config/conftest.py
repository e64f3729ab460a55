from pathlib import Path

import pytest


@pytest.fixture
def samples():
    return Path(__file__).with_name("samples")


@pytest.fixture
def write(tmp_path):
    def write(content, name="file"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write
