import shutil
import subprocess
import sys

import pytest

from tests.wire.spec import ROOT


def generate(root, *flags):
    command = [sys.executable, root / "scripts/generate_codec", *flags]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.fixture
def copy(tmp_path):
    """A tree with the generator and the AMQP spec, and nothing generated yet."""
    for directory in ("scripts", "protocol_spec", "qcluster/wire"):
        (tmp_path / directory).mkdir(parents=True)
    for path in ("scripts/generate_codec", "protocol_spec/amqp.toml"):
        shutil.copy(ROOT / path, tmp_path / path)
    return tmp_path


def edit_spec(root, old, new):
    spec = root / "protocol_spec/amqp.toml"
    spec.write_text(spec.read_text().replace(old, new, 1))


def test_generated_modules_match_the_specs():
    result = generate(ROOT, "--check")
    assert result.returncode == 0, result.stderr


def test_check_fails_after_a_spec_changes_until_the_module_is_regenerated(copy):
    generate(copy)
    edit_spec(copy, "ticket:short", "ticket:long")
    for _ in range(2):
        result = generate(copy, "--check")
        assert result.returncode == 1
        assert "methods.py does not match" in result.stderr
    generate(copy)
    assert generate(copy, "--check").returncode == 0


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("ticket:short", "ticket:word", "must be name:type"),
        ("global_:bit", "global:bit", "rename the field"),
        ("read:bit", "write:bit", "field write is already in use"),
        ("id = 11", "id = 10", "id (10, 10) is already in use"),
        ("\ncontent = true", "\ncontents = true", "may have fields and content"),
    ],
)
def test_a_mistake_in_a_spec_is_explained_in_one_line(copy, old, new, complaint):
    edit_spec(copy, old, new)
    result = generate(copy)
    assert result.returncode == 1
    assert complaint in result.stderr
    assert result.stderr.count("\n") == 1
