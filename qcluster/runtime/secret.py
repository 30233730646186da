"""The cluster secret, from a file."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Final

from qcluster.runtime.errors import FatalError, explain
from qcluster.runtime.files import create_private, decode_text

MAX_SECRET_BYTES: Final = 64 << 10


def read_secret(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_SECRET_BYTES + 1)
    except OSError as error:
        raise FatalError(f"cannot read the secret file {path}: {explain(error)}") from None
    if len(data) > MAX_SECRET_BYTES:
        raise FatalError(f"the secret file {path} is over {MAX_SECRET_BYTES} bytes; it should hold only the secret")
    try:
        # The same words give the same secret, whichever editor saved them.
        secret = decode_text(data).strip().encode()
    except UnicodeDecodeError:
        secret = data
    if not secret:
        raise FatalError(f"the secret file {path} is empty; put the same secret in it on every member")
    return secret


def per_user_secret() -> bytes:
    """The secret that this user's members on this machine share, made on first use."""
    advice = "set QCLUSTER_SECRET or --secret-file"
    try:
        path = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "qcluster" / "secret"
    except RuntimeError:
        raise FatalError(f"there is no home directory to keep the cluster secret in; {advice}") from None
    try:
        if not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            create_private(path, os.urandom(32).hex().encode() + b"\n")
        is_private = not path.stat().st_mode & 0o077
    except OSError as error:
        raise FatalError(f"cannot create the secret file {path}: {explain(error)}; {advice}") from None
    if not is_private:
        raise FatalError(f"other users have access to the secret file {path}; run: chmod 600 {path}")
    return read_secret(path)
