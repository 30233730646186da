import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from qcluster.runtime.errors import FatalError
from qcluster.runtime.secret import MAX_SECRET_BYTES, per_user_secret, read_secret


@pytest.fixture
def per_user_file(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    return tmp_path / "qcluster" / "secret"


def test_members_that_start_together_share_one_private_secret(per_user_file):
    together = threading.Barrier(8)

    def start(_):
        together.wait()
        return per_user_secret()

    with ThreadPoolExecutor(8) as pool:
        (secret,) = set(pool.map(start, range(8)))
    assert len(secret) == 64
    assert list(per_user_file.parent.iterdir()) == [per_user_file]
    assert per_user_file.stat().st_mode & 0o777 == 0o600


def test_a_per_user_secret_that_others_can_read_is_refused(per_user_file):
    per_user_secret()
    per_user_file.chmod(0o644)
    with pytest.raises(FatalError, match="chmod 600"):
        per_user_secret()


def test_a_home_that_cannot_hold_the_secret_names_the_other_ways(per_user_file):
    per_user_file.parent.touch()
    with pytest.raises(FatalError, match="set QCLUSTER_SECRET or --secret-file"):
        per_user_secret()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["", "\n", " \r\n"])
def test_the_editor_does_not_change_the_secret(tmp_path, encoding, ending):
    (tmp_path / "secret").write_bytes(f"sésame{ending}".encode(encoding))
    assert read_secret(tmp_path / "secret") == "sésame".encode()


def test_a_binary_secret_is_taken_as_it_is(tmp_path):
    (tmp_path / "secret").write_bytes(b"\x80\x00\n")
    assert read_secret(tmp_path / "secret") == b"\x80\x00\n"


@pytest.mark.parametrize(("size", "message"), [(None, "no such file"), (1, "empty"), (MAX_SECRET_BYTES + 1, "over")])
def test_an_unusable_secret_file_names_the_cause(tmp_path, size, message):
    if size:
        (tmp_path / "secret").write_bytes(b"\n" * size)
    with pytest.raises(FatalError, match=message):
        read_secret(tmp_path / "secret")
