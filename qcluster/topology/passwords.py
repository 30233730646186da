"""Password hashes in RabbitMQ's format: base64 of a 4-byte salt and the digest of salt and password."""

from __future__ import annotations

import base64
import hashlib
import hmac

from qcluster.topology.entities import User

SHA256 = "rabbit_password_hashing_sha256"
SALT_BYTES = 4


def hash_password(password: str, salt: bytes) -> str:
    digest = hashlib.sha256(salt + password.encode("utf-8", "surrogateescape")).digest()
    return base64.b64encode(salt + digest).decode()


def has_password(user: User, password: str) -> bool:
    salt = base64.b64decode(user.password_hash)[:SALT_BYTES]
    return hmac.compare_digest(hash_password(password, salt), user.password_hash)
