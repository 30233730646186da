import pytest

from qcluster import __version__
from qcluster.cli.settings import SETTINGS


def test_the_version_is_shown(qcluster):
    assert qcluster("--version").await_exit(0) == [f"qcluster {__version__}"]


def test_no_command_lists_the_commands(qcluster):
    assert "Commands:" in qcluster().await_exit(2)


@pytest.mark.parametrize("command", ["serve", "up"])
def test_help_lists_the_commands_own_settings(qcluster, command):
    words = " ".join(qcluster(command, "--help").await_exit(0)).split()
    assert {one.key for one in SETTINGS if one.flag in words} == {
        one.key for one in SETTINGS if one.applies_to(command)
    }


@pytest.mark.parametrize(
    ("arguments", "variables", "advice"),
    [
        (["serv"], {}, "serve"),
        (["serve", "--prot", "1"], {}, "--port"),
        (["serve", "--port"], {}, "--port"),
        (["serve", "--port", "a\nb"], {}, "whole number"),
        (["serve", "--config", "no\nfile"], {}, "no such file"),
        (["serve"], {"prot": 1}, "QCLUSTER_PORT"),
        (["up", "--members", "0"], {}, "from 1 to 64"),
    ],
)
def test_bad_usage_is_one_line_and_status_2(qcluster, arguments, variables, advice):
    (line,) = qcluster(*arguments, **variables).await_exit(2)
    assert line.startswith("qcluster: ") and advice in line
