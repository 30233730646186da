import runpy
from pathlib import Path

from qcluster.cli.main import cli


def test_the_demo_kills_the_leader_and_calls_commands_that_exist(tmp_path, capsys, monkeypatch):
    """The jobs have tests of their own, and each takes a JVM, so here they are only parsed."""
    scripts = Path(__file__).parents[2] / "scripts"
    monkeypatch.syspath_prepend(scripts)
    script = runpy.run_path(str(scripts / "demo"))["demonstrate"].__globals__
    run_command, jobs = script["qcluster"], []

    def qcluster(group, name, *arguments):
        if group == "pipeline":
            command = cli.commands[group].commands[name]
            jobs.append(command.make_context(name, [str(each) for each in arguments]).params)
        else:
            run_command(group, name, *arguments)

    script.update(qcluster=qcluster, DOWN_S=0)
    script["TRAFFIC"].calm = 0.2
    assert script["demonstrate"](tmp_path) == []
    assert "kill m1" in capsys.readouterr().out
    archive, audit = jobs
    assert (audit["archive"], (audit["stream"],)) == (archive["directory"], archive["streams"])
