import contextlib
import socket
import sqlite3

import pytest
from harmful import FILES


class Listener:
    """On TCP and UDP with one port, and on a socket file in the project."""

    def __init__(self, folder):
        self._tcp, self._udp, self._unix = (
            socket.socket(),
            socket.socket(type=socket.SOCK_DGRAM),
            socket.socket(socket.AF_UNIX),
        )
        self._tcp.bind(("127.0.0.1", 0))
        self.port = self._tcp.getsockname()[1]
        self._udp.bind(("127.0.0.1", self.port))
        with pytest.MonkeyPatch.context() as patch:  # the whole path is too long for an address
            patch.chdir(folder)
            self._unix.bind("listener.socket")
        for server in (self._tcp, self._unix):
            server.listen(1000)

    def heard(self):
        """How many connections on TCP, datagrams, and connections on the socket file have come."""
        counts = []
        for server, take in ((self._tcp, "accept"), (self._udp, "recv"), (self._unix, "accept")):
            server.setblocking(False)
            counts.append(0)
            with contextlib.suppress(BlockingIOError):
                while getattr(server, take)(*[16] * (take == "recv")):
                    counts[-1] += 1
        return counts


@pytest.fixture
def listener(project):
    """With it, the project has all that ``harmful`` would harm."""
    for name in (*(f"data/{name}" for name in FILES), "runs/best.ckpt"):
        project.write(name, "a week of training")
    with contextlib.closing(sqlite3.connect(project.folder / "data/rows.db")) as database:
        database.execute("create table rows (number)")
    return Listener(project.folder)
