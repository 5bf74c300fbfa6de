import pytest

from storage.engine import open_database


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.postgres)])
def database_location(request, tmp_path):
    """The path or URL of an empty database."""
    if request.param == "sqlite":
        return tmp_path / "100% odd?.db"
    return request.getfixturevalue("postgres").create_database()


@pytest.fixture
def engine(database_location):
    yield (database_engine := open_database(database_location))
    database_engine.dispose()
