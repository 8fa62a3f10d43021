"""Pickled messages, and at most one file descriptor with each, over a socket pair."""

from __future__ import annotations

import pickle
import socket
import struct
from typing import Any

_LENGTH = struct.Struct("Q")


def send(connection: socket.socket, message: object, descriptor: int | None = None) -> None:
    payload = pickle.dumps(message)
    if descriptor is None:  # a confined process may not use sendmsg
        connection.sendall(_LENGTH.pack(len(payload)))
    else:
        socket.send_fds(connection, [_LENGTH.pack(len(payload))], [descriptor])
    connection.sendall(payload)


def receive(connection: socket.socket) -> tuple[Any, list[int]]:
    header, descriptors, _, _ = socket.recv_fds(connection, _LENGTH.size, 1)
    if len(header) < _LENGTH.size:
        raise EOFError
    payload = bytearray(_LENGTH.unpack(header)[0])
    rest = memoryview(payload)
    while rest:
        if not (received := connection.recv_into(rest)):
            raise EOFError
        rest = rest[received:]
    return pickle.loads(payload), descriptors
