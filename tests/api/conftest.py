import pytest

from tests.helpers.http_client import create_http_client


@pytest.fixture
def http():
    with create_http_client() as client:
        yield client
