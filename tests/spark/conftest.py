"""One Spark session for every test here, since starting one takes longer than most of them."""

import os
from pathlib import Path

import pytest

from qcluster.spark.session import start_session, why_unavailable

# The first test also waits for the JVM.
TEST_LIMIT_S = 240
CONFIG = {
    "spark.driver.memory": "1g",
    # Short runs end before the optimising compiler has paid for itself.
    "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
    "spark.sql.shuffle.partitions": "2",
}


class UnavailableModule(pytest.Module):
    """Stands in for a module that may not even import."""

    def collect(self):
        if os.environ.get("REQUIRE_SPARK") == "1":
            raise self.CollectError(f"REQUIRE_SPARK is set, but {why_unavailable()}")
        pytest.skip(why_unavailable())


def pytest_pycollect_makemodule(module_path, parent):
    return UnavailableModule.from_parent(parent, path=module_path) if why_unavailable() else None


# Before xdist reads the groups.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(pytest.mark.xdist_group("spark"))
            item.add_marker(pytest.mark.timeout(TEST_LIMIT_S))


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    warehouse = {"spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse"))}
    session = start_session("local[2]", config=CONFIG | warehouse)
    yield session
    session.stop()
