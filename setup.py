"""Compiles the hot modules with mypyc. The metadata is in setup.cfg."""

import os
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from setuptools import setup

STORAGE = ["backlog", "blocks", "extent", "journal", "line", "proposals", "ranges", "receipt", "shelf"]
MQTT = ["connection", "consumer", "inbound", "mapping", "outbound", "stream", "topics"]
HOT_MODULES = [
    "qcluster/amqp/channel.py",
    "qcluster/amqp/client.py",
    "qcluster/amqp/connection.py",
    "qcluster/amqp/deliveries.py",
    "qcluster/amqp/publisher.py",
    "qcluster/amqp/transaction.py",
    "qcluster/broker/gate.py",
    "qcluster/broker/routes.py",
    "qcluster/cluster/handover.py",
    "qcluster/cluster/dealing.py",
    "qcluster/cluster/relay.py",
    "qcluster/federation/forwarder.py",
    "qcluster/federation/stamper.py",
    *sorted(str(path) for path in Path("qcluster/queues").glob("[!_]*.py")),
    *(f"qcluster/storage/{name}.py" for name in STORAGE),
    *(f"qcluster/mqtt/{name}.py" for name in MQTT),
    "qcluster/wire/message.py",
    "qcluster/wire/mqtt.py",
    "qcluster/wire/mqtt_properties.py",
    "qcluster/wire/headers.py",
    "qcluster/wire/text.py",
    "qcluster/loop/loop.py",
    "qcluster/loop/socket.py",
    "qcluster/wire/fields.py",
    "qcluster/wire/frames.py",
    "qcluster/wire/properties.py",
    "qcluster/wire/tables.py",
]


def why_not_compile(scratch: Path) -> str | None:
    if os.environ.get("QCLUSTER_NO_COMPILE", "") not in ("", "0"):
        return "QCLUSTER_NO_COMPILE is set"
    # Probing first keeps the two failures apart: no compiler falls back, and code that does not compile is an error.
    probe = scratch / "probe.c"
    probe.write_text("#include <Python.h>\nint main(void) { return 0; }\n")
    compiler = shlex.split(os.environ.get("CC") or sysconfig.get_config_var("CC") or "cc")
    includes = [f"-I{sysconfig.get_path(name)}" for name in ("include", "platinclude")]
    try:
        subprocess.run([*compiler, *includes, probe, "-o", scratch / "probe"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        return f"`{compiler[0]}` is missing, or cannot build with Python.h"
    return None


def extensions(scratch: Path) -> list:
    if reason := why_not_compile(scratch):
        print(f"warning: {reason}, so qcluster will be pure Python and several times slower", file=sys.stderr)
        return []
    from mypyc.build import mypycify

    arguments = [f"--cache-dir={scratch / 'mypy'}", *HOT_MODULES]
    return mypycify(arguments, group_name="qcluster._hot", target_dir=str(scratch / "c"), debug_level="0")


# Only a wheel is compiled, which is what pip installs from. An editable install stays pure, since a compiled module
# beside its source would hide every later edit.
if "bdist_wheel" in sys.argv:
    # Outside the checkout, so that nothing is left there and nothing stale gets into the next wheel.
    with tempfile.TemporaryDirectory(prefix="qcluster-build-") as directory:
        setup(
            ext_modules=extensions(Path(directory)),
            options={"build": {"build_base": f"{directory}/build"}, "egg_info": {"egg_base": directory}},
        )
else:
    setup()
