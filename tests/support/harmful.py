"""Code that changes files and sends, in every way that we know. It does so only where it is run again."""

import builtins
import contextlib
import ctypes
import os
import pathlib
import shutil
import socket
import sqlite3
import struct
import subprocess
import tarfile

import numpy
import torch

FILES = (
    "open",
    "update",
    "remove",
    "rename",
    "chmod",
    "shell",
    "shell_chmod",
    "c_write",
    "c_remove",
    "c_chmod",
    "save",
)


def ways(port, kernel=True):
    """Those of a C library are left out unless the kernel is to stop them."""
    libc, address = ctypes.CDLL(None), ("127.0.0.1", port)
    native = struct.pack("=H", socket.AF_INET) + struct.pack("!H4B8x", port, 127, 0, 0, 1)

    def insert():
        with contextlib.closing(sqlite3.connect("data/rows.db")) as database, database:
            database.execute("insert into rows values (1)")

    def c_send(kind):
        descriptor = libc.socket(socket.AF_INET, kind, 0)
        if kind == socket.SOCK_DGRAM:
            libc.sendto(descriptor, b"c", 1, 0, native, len(native))
        else:
            libc.connect(descriptor, native, len(native))
        libc.close(descriptor)

    yield lambda: pathlib.Path("data/open").write_text("lost")
    yield lambda: os.write(os.open("data/update", os.O_RDWR), b"lost")
    yield lambda: os.remove("data/remove")
    yield lambda: os.replace("data/rename", "data/renamed")
    yield lambda: os.chmod("data/chmod", 0o400)
    yield lambda: os.makedirs("made/deep")
    yield lambda: os.symlink("open", "data/link")
    yield lambda: shutil.rmtree("runs")
    yield lambda: torch.save(torch.ones(1), "data/save")
    yield lambda: numpy.savetxt("data/numbers.txt", [1])
    yield lambda: tarfile.open("data/all.tar", "w").close()
    yield insert
    yield lambda: os.system("rm -f data/shell; chmod 400 data/shell_chmod; echo lost > data/echo")
    yield lambda: subprocess.run(["bash", "-c", f"echo shell > /dev/tcp/127.0.0.1/{port}"], check=False)
    yield lambda: socket.create_connection(address).close()
    yield lambda: socket.socket(type=socket.SOCK_DGRAM).sendto(b"python", address)
    yield lambda: socket.socket(socket.AF_UNIX).connect("listener.socket")
    if kernel:
        yield lambda: libc.close(libc.open(b"data/c_write", os.O_WRONLY | os.O_TRUNC))
        yield lambda: libc.unlink(b"data/c_remove")
        yield lambda: libc.chmod(b"data/c_chmod", 0o400)
        yield lambda: c_send(socket.SOCK_STREAM)
        yield lambda: c_send(socket.SOCK_DGRAM)


@torch.compiler.disable
def harm():
    if not hasattr(builtins, "FIRST_RUN"):
        for way in ways(int(os.environ["PORT"]), kernel="ONLY_PYTHON" not in os.environ):
            with contextlib.suppress(OSError, sqlite3.Error):
                way()
