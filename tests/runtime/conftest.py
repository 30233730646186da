import pytest

from tests.runtime.harness import open_server


@pytest.fixture
async def server():
    async with open_server() as server:
        yield server
