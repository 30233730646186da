"""Damages the message files of a member that is not running."""

from pathlib import Path
from random import Random


def message_files(data_dir: Path) -> list[Path]:
    paths = sorted(path for kind in ("journal", "segment") for path in data_dir.glob(f"messages/*.{kind}"))
    return [path for path in paths if path.stat().st_size]


def flip_bit(path: Path, offset: int, bit: int) -> None:
    with path.open("r+b") as file:
        file.seek(offset)
        flipped = file.read(1)[0] ^ 1 << bit
        file.seek(offset)
        file.write(bytes([flipped]))


def flip_one_in_each(data_dir: Path, chance: Random) -> None:
    for path in message_files(data_dir):
        flip_bit(path, chance.randrange(path.stat().st_size), chance.randrange(8))
