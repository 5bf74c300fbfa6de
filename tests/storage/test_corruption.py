import pytest
from sqlalchemy import text

from storage.corruption import CorruptDatabase
from storage.engine import UnusableDatabase, open_database
from storage.store import Store


def test_open_database_reports_path_of_invalid_file(tmp_path):
    (path := tmp_path / "tilewright.db").write_bytes(b"not a database" * 1000)
    with pytest.raises(UnusableDatabase, match=f"{path} is corrupt"):
        open_database(path)


@pytest.mark.parametrize("value", ["'{\"name\": '", "CAST(x'ff' AS TEXT)"])
def test_corrupt_column_error_names_database(tmp_path, value):
    engine = open_database(path := tmp_path / "tilewright.db")
    with engine.begin() as connection:
        connection.execute(text(f"INSERT INTO targets VALUES ('cpu', {value}, NULL)"))
    with pytest.raises(CorruptDatabase, match=f"{path} is corrupt"):
        Store(engine).list_targets()
    engine.dispose()
