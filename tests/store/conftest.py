import pytest

from tests.support.postgres import PostgresServer
from tests.support.postgres import postgres as postgres


@pytest.fixture(autouse=True)
def password(monkeypatch):
    monkeypatch.setenv("PGPASSWORD", PostgresServer.PASSWORD)
