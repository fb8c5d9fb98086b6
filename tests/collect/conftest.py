import pytest

from tests.harness.collecting import Collecting


@pytest.fixture
def collecting(tmp_path):
    with Collecting(tmp_path) as collecting:
        yield collecting
