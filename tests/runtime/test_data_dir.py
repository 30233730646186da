import json

import pytest

from qcluster.runtime.data_dir import MARKER_NAME, open_data_dir
from qcluster.runtime.errors import FatalError


def identity_of(path):
    with open_data_dir(path) as data_dir:
        return data_dir.identity


def test_a_new_directory_is_private_and_keeps_its_own_identity(tmp_path):
    path = tmp_path / "deep" / "a"
    identity = identity_of(path)
    assert identity == identity_of(path) != identity_of(tmp_path / "b")
    assert path.stat().st_mode & 0o777 == 0o700
    assert [file.name for file in path.iterdir()] == [MARKER_NAME]
    assert json.loads((path / MARKER_NAME).read_text()) == {"format": 1, "identity": identity}


def test_a_directory_in_use_is_refused(tmp_path):
    with open_data_dir(tmp_path), pytest.raises(FatalError, match="in use by another member"):
        identity_of(tmp_path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"format": 2}', "has format 2.*upgrade qcluster"),
        (b"", "damaged"),
        (b"\xff", "damaged"),
        (b"[]", "damaged"),
        (b'{"format": 1}', "damaged"),
        (b'{"format": 0, "identity": "a"}', "damaged"),
    ],
)
def test_a_directory_that_is_not_understood_is_refused_untouched(tmp_path, content, message):
    (tmp_path / MARKER_NAME).write_bytes(content)
    with pytest.raises(FatalError, match=message):
        identity_of(tmp_path)
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == {MARKER_NAME: content}


def test_a_file_is_not_a_directory(tmp_path):
    (tmp_path / "file").touch()
    for path in (tmp_path / "file", tmp_path / "file" / "below"):
        with pytest.raises(FatalError, match="not a directory"):
            identity_of(path)
