import pytest

from qcluster.spark.errors import PipelineError
from qcluster.spark.session import start_session


def test_the_session_runs_python_workers_that_find_qcluster(spark):
    import qcluster

    assert spark.sparkContext.parallelize([0], 1).map(lambda _: qcluster.__file__).collect() == [qcluster.__file__]


def test_missing_java_is_named(monkeypatch, tmp_path):
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(PipelineError, match="Java is not installed"):
        start_session()
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    with pytest.raises(PipelineError, match=r"JAVA_HOME is .* no bin/java"):
        start_session()
