"""Starting Spark for a job. This module imports without pyspark, so that it can say what is missing."""

from __future__ import annotations

import atexit
import importlib.util
import os
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Final

from qcluster.spark.errors import PipelineError, one_line

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

DEFAULT_MASTER: Final = "local[*]"
LIBRARIES: Final = ("pyspark", "pyarrow", "numpy")
_ROOT: Final = Path(__file__).parents[2]
_ARCHIVE: Final = "qcluster.zip"
_DEFAULTS: Final = {
    "spark.sql.session.timeZone": "UTC",
    "spark.ui.showConsoleProgress": "false",
    # Spark prints a source's options in plans. By itself it hides `url` and `password`, but not `uri`.
    "spark.sql.redaction.options.regex": "(?i)ur[il]",
    # A failure reaches the caller as an exception, so the log would only repeat it, with its stacks.
    "spark.log.level": "OFF",
}


def why_unavailable() -> str | None:
    """What this machine lacks to run Spark, if anything."""
    for library in LIBRARIES:
        if importlib.util.find_spec(library) is None:
            return f"{library} is not installed; the pipeline needs `pip install 'qcluster[spark]'`"
    if home := os.environ.get("JAVA_HOME"):
        if shutil.which("java", path=Path(home, "bin")) is None:
            return f"JAVA_HOME is {home}, which has no bin/java; Spark needs Java 17 or later"
    elif shutil.which("java") is None:
        return "Java is not installed; Spark needs Java 17 or later, on PATH or in JAVA_HOME"
    return None


def start_session(
    master: str | None = None, *, name: str = "qcluster", config: Mapping[str, str] | None = None
) -> SparkSession:
    """A session that has the `qcluster` source. Without `master` it is spark-submit's, or else local[*]."""
    if reason := why_unavailable():
        raise PipelineError(reason)
    from pyspark.sql import SparkSession

    is_submitted = "PYSPARK_GATEWAY_PORT" in os.environ
    if not is_submitted:
        master = master or DEFAULT_MASTER
        _share_interpreter()
    builder = SparkSession.builder.appName(name)
    if master:
        builder = builder.master(master)
    for key, value in {**_DEFAULTS, **_local_defaults(master or ""), **_shipping(master), **(config or {})}.items():
        builder = builder.config(key, value)
    try:
        spark = builder.getOrCreate()
    except Exception as error:
        raise PipelineError(f"Spark did not start on {master or 'its master'}: {_start_failure(error)}") from error
    if not _is_in_process(spark.sparkContext.master or ""):
        spark.sparkContext.addPyFile(str(_zip_package()))
    return spark


def _is_in_process(master: str) -> bool:
    return master.partition("[")[0] == "local"


def _shipping(master: str | None) -> dict[str, str]:
    # A source that registered itself does not see the files of addPyFile, but they are in the executor's directory.
    return {} if master and _is_in_process(master) else {"spark.executorEnv.PYTHONPATH": _ARCHIVE}


def _local_defaults(master: str) -> dict[str, str]:
    if not master.startswith("local"):
        return {}
    # Nothing listens beyond this machine, and a small job is not cut into 200 tasks.
    return {
        "spark.ui.enabled": "false",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.sql.shuffle.partitions": str(2 * (os.cpu_count() or 1)),
    }


def _share_interpreter() -> None:
    """Make Spark's workers run this Python and this qcluster, whether or not a virtual environment is active."""
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    paths = [path for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path]
    if _ROOT.name not in ("site-packages", "dist-packages") and str(_ROOT) not in paths:
        os.environ["PYTHONPATH"] = os.pathsep.join([str(_ROOT), *paths])


def _start_failure(error: Exception) -> str:
    if "JAVA_GATEWAY_EXITED" in str(error):
        return "Java exited, for the reason printed above; check --master, and that Java is version 17 or later"
    return one_line(error)


def _zip_package() -> Path:
    """The source, for executors that lack it. Compiled modules stay behind, as they fit only this machine."""
    directory = Path(tempfile.mkdtemp(prefix="qcluster-spark-"))
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    with zipfile.ZipFile(directory / _ARCHIVE, "w", zipfile.ZIP_DEFLATED) as archive:
        for path in sorted((_ROOT / "qcluster").rglob("*.py")):
            archive.write(path, path.relative_to(_ROOT))
    return directory / _ARCHIVE
