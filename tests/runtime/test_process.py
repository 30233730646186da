import os
import subprocess
import sys
from pathlib import Path

import pytest

import qcluster
from qcluster.runtime.process import is_compiled
from tests.support.member import child_environment

CHECKOUT = Path(__file__).resolve().parents[2]


def test_the_limit_on_open_files_is_raised(tmp_path):
    program = """
import resource
from qcluster.runtime.process import raise_open_file_limit
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 200))
raise_open_file_limit()
assert resource.getrlimit(resource.RLIMIT_NOFILE) == (200, 200)
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=child_environment(), check=True)


@pytest.mark.skipif(not os.environ.get("REQUIRE_COMPILED"), reason="only CI insists on the compiled build")
def test_the_package_under_test_is_installed_and_compiled():
    assert Path(qcluster.__file__).resolve().parent != CHECKOUT / "qcluster"
    assert is_compiled()
    program = "from qcluster.runtime.process import is_compiled; assert is_compiled()"
    subprocess.run([sys.executable, "-c", program], cwd=CHECKOUT, check=True)
