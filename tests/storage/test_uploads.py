import os

import pytest

from storage import uploads
from storage.errors import NotFound


def test_eviction_removes_old_unreferenced_uploads(tmp_path, monkeypatch):
    monkeypatch.setattr(uploads, "RETAINED_BYTES", 15)
    upload_store, names = uploads.UploadStore(tmp_path), []
    for age in range(3):
        with upload_store.receive_upload() as writer:
            writer.write(bytes([age]) * 10)
        os.utime(upload_store.get_path(writer.name), (0, 100 - age))
        names.append(writer.name)
    upload_store.evict_unused(lambda: {names[2]})
    assert [upload_store.get_path(names[index]).read_bytes()[0] for index in (0, 2)] == [0, 2]
    with pytest.raises(NotFound):
        upload_store.get_path(names[1])


@pytest.mark.parametrize("content", [b"", b"example datA", b"example data and more"])
def test_corrupt_upload_is_removed(tmp_path, content):
    upload_store = uploads.UploadStore(tmp_path)
    with upload_store.receive_upload() as writer:
        writer.write(b"example data")
    (replacement := tmp_path / "replacement").write_bytes(content)
    replacement.replace(upload_store.get_path(writer.name))
    assert not upload_store.is_intact(writer.name)
    assert not upload_store.exists(writer.name)
