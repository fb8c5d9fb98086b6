import pytest

from tests.harness.postgresql import PostgreSQL


@pytest.fixture(scope="module")
def postgresql():
    with PostgreSQL() as postgresql:
        yield postgresql
