"""The fuzz targets under seeded mutations, which also reach the compiled build. scripts/fuzz goes further."""

from random import Random

import pytest

from tests.fuzz.targets import TARGETS

RUNS = {"tables": 10_000, "cluster": 10_000, "files": 2000}
DEFAULT_RUNS = 300
EDGE_BYTES = b"\x00\x01\x7f\x80\xffFASVtlDx"


def mutate(random, samples):
    data = bytearray(random.choice(samples))
    for _ in range(random.choice((1, 1, 2, 5))):
        at, other = random.randint(0, len(data)), random.choice(samples)
        start = random.randint(0, len(other))
        piece = random.choice((random.randbytes(1), bytes([random.choice(EDGE_BYTES)]), other[start : start + 12]))
        data[at : at + random.choice((len(piece), len(piece), len(piece), 0, 4, len(data)))] = piece
    return bytes(data)


@pytest.mark.parametrize("name", TARGETS)
def test_no_mutation_of_valid_input_raises_what_is_not_expected(name):
    target, random = TARGETS[name], Random(name)
    samples = target.samples()
    for data in [*samples, *(mutate(random, samples) for _ in range(RUNS.get(name, DEFAULT_RUNS)))]:
        try:
            target.run(data)
        except Exception as error:
            raise AssertionError(f"on {data.hex()}") from error
