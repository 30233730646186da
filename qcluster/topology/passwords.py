"""Password hashes, each in base64.

RabbitMQ's are a 4-byte salt and the digest of salt and password. Ours is scrypt's three costs (log2 N, r and p, a
byte each), a 16-byte salt and a 32-byte key.
"""

from __future__ import annotations

import base64
import hashlib
import hmac

from qcluster.wire.text import encode_text

SCRYPT = "qcluster_password_hashing_scrypt"
SHA256 = "rabbit_password_hashing_sha256"
SHA512 = "rabbit_password_hashing_sha512"
MD5 = "rabbit_password_hashing_md5"
BY_SETTING = {"scrypt": SCRYPT, "sha256": SHA256, "sha512": SHA512}
RANDOM_BYTES = 16

_DIGESTS = {SHA256: "sha256", SHA512: "sha512", MD5: "md5"}
_SALT_BYTES = 4
# Of the settings that OWASP lists as equal, the one that takes 16 MB.
_COSTS = bytes([14, 8, 5])
_KEY_BYTES = 32
_MAX_MEMORY_BYTES = 64 << 20


def hash_password(password: str, algorithm: str, random: bytes) -> str:
    """scrypt takes a tenth of a second, so keep it off the loop."""
    return _hash(password, algorithm, _COSTS + random if algorithm == SCRYPT else random[:_SALT_BYTES])


def has_password(password_hash: str, algorithm: str, password: str) -> bool:
    if not password_hash:
        return False
    head = base64.b64decode(password_hash)[: len(_COSTS) + RANDOM_BYTES if algorithm == SCRYPT else _SALT_BYTES]
    return hmac.compare_digest(base64.b64decode(_hash(password, algorithm, head)), base64.b64decode(password_hash))


def check_hash(password_hash: str, algorithm: str) -> None:
    """Raises ValueError. An empty hash is that of a user without a password."""
    if algorithm != SCRYPT and algorithm not in _DIGESTS:
        raise ValueError(f"hashing_algorithm must be one of {', '.join([SCRYPT, *_DIGESTS])}")
    try:
        raw = base64.b64decode(password_hash, validate=True)
    except ValueError:
        raise ValueError("password_hash must be base64") from None
    if algorithm == SCRYPT:
        is_whole = len(raw) == len(_COSTS) + RANDOM_BYTES + _KEY_BYTES
        is_valid = is_whole and 1 <= raw[0] <= 15 and 1 <= raw[1] <= 8 and 1 <= raw[2] <= 16
    else:
        is_valid = len(raw) == _SALT_BYTES + hashlib.new(_DIGESTS[algorithm]).digest_size
    if password_hash and not is_valid:
        raise ValueError(f"password_hash is not a hash of {algorithm}")


def _hash(password: str, algorithm: str, head: bytes) -> str:
    secret = encode_text(password)
    if algorithm == SCRYPT:
        log_n, r, p = head[: len(_COSTS)]
        salt = head[len(_COSTS) :]
        key = hashlib.scrypt(secret, salt=salt, n=1 << log_n, r=r, p=p, maxmem=_MAX_MEMORY_BYTES, dklen=_KEY_BYTES)
    else:
        key = hashlib.new(_DIGESTS[algorithm], head + secret).digest()
    return base64.b64encode(head + key).decode()
