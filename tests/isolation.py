"""Flower and Ray call out by default. So all their switches are set, and whoever starts them runs
under `isolated`: in a network namespace with nothing but loopback, whose processes end with it.
"""

import fcntl
import os
import shutil
import socket
import struct
import subprocess
import sys

UNSHARE = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
SWITCHES = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}


def can_isolate():
    return bool(shutil.which("unshare")) and not subprocess.call([*UNSHARE, "true"])


def isolated(script, *arguments, **options):
    command = [*UNSHARE, sys.executable, script, *map(str, arguments)]
    return subprocess.run(command, env=os.environ | SWITCHES, **options)


def raise_loopback():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "Run this under `isolated`."
    set_flags, up = 0x8914, 0x41
    with socket.socket() as handle:
        fcntl.ioctl(handle, set_flags, struct.pack("16sH22x", b"lo", up))
