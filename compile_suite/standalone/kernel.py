"""Has Linux keep this thread, and all that it starts, from changing files and from sending. No torch.

Landlock holds the files. It does not cover their modes, owners and times, and covers the network only in recent
kernels, so a seccomp filter does both. Neither needs a privilege. They are called through ctypes, since a repro script
carries this module and may need no library.
"""

from __future__ import annotations

import ctypes
import errno
import os
import platform
import struct
import sys
from collections.abc import Iterable
from typing import Any

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_WRITE_FILE, _REFER, _TRUNCATE = 1 << 1, 1 << 13, 1 << 14
_MAKE_AND_REMOVE = 0x1FF0
_SCOPE_SIGNAL = 2
_SET_SECCOMP, _SET_NO_NEW_PRIVS, _FILTER = 22, 38, 2

# Each has its number on x86-64 and on AArch64, where it exists.
_SENDING = {"connect": (42, 203), "accept": (43, 202), "accept4": (288, 242), "sendmsg": (46, 211)}
_SENDING |= {"sendmmsg": (307, 269), "io_uring_setup": (425, 425)}
_SEND_TO, _TRUNCATE_BY_NAME = (44, 206), (76, 45)
_METADATA = (  # chmod, chown, utime, setxattr and removexattr, in all their forms
    (90, 91, 92, 93, 94, 132, 188, 189, 190, 197, 198, 199, 235, 260, 261, 268, 280, 452, 463, 466),
    (5, 6, 7, 14, 15, 16, 52, 53, 54, 55, 88, 452, 463, 466),
)
_MACHINES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}  # the column above, and the kernel's name for it
_LOAD, _IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_ALLOW, _ERRNO = 0x7FFF0000, 0x00050000
_NUMBER, _ARCHITECTURE, _FIFTH_ARGUMENT = 0, 4, 48  # offsets in what a filter sees


def landlock_version() -> int:
    """0 where the kernel has none, or a container has turned it off."""
    return max(0, _libc("syscall", _CREATE_RULESET, None, 0, 1)) if sys.platform == "linux" else 0


def has_seccomp() -> bool:
    """A kernel that takes filters complains of the missing one."""
    if sys.platform != "linux" or platform.machine() not in _MACHINES:
        return False
    return _libc("prctl", _SET_SECCOMP, _FILTER, None, 0, 0) < 0 and ctypes.get_errno() == errno.EFAULT


def guard_in_force() -> str:
    version, filters = landlock_version(), has_seccomp()
    if version and filters:
        return f"the kernel (Landlock ABI {version} and seccomp)"
    absent = " and no ".join(["Landlock"] * (not version) + ["seccomp"] * (not filters))
    passing = " or ".join(["writes"] * (not version) + ["sends"] * (not filters))
    return f"Python's audit hooks, since this system has no {absent}; they do not see what a C library {passing}"


def restrict_files(free: Iterable[str], writable: Iterable[str]) -> None:
    """All may be done beneath the ``free`` folders. A file among them, or beneath ``writable``, may be written to."""
    version = landlock_version()
    to_a_file = _WRITE_FILE | _TRUNCATE * (version >= 3)
    everything = to_a_file | _MAKE_AND_REMOVE | _REFER * (version >= 2)
    handled = struct.pack("QQQ", everything, 0, _SCOPE_SIGNAL * (version >= 6))
    ruleset = _checked("syscall", _CREATE_RULESET, handled, len(handled), 0)
    for paths, in_a_folder in ((free, everything), (writable, to_a_file)):
        for path in filter(os.path.exists, paths):
            descriptor, rights = os.open(path, os.O_PATH), in_a_folder if os.path.isdir(path) else to_a_file
            _checked("syscall", _ADD_RULE, ruleset, 1, struct.pack("=Qi", rights, descriptor), 0)
            os.close(descriptor)
    _checked("prctl", _SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _checked("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def restrict_system_calls() -> None:
    """No connection can be made. A datagram is dropped, and a change to a file's metadata succeeds with no effect.

    A socket can still be made and bound, as the CUDA driver and many an import do.
    """
    column, architecture = _MACHINES[platform.machine()]
    errors = {numbers[column]: errno.ENETUNREACH for numbers in _SENDING.values()}
    errors |= {_TRUNCATE_BY_NAME[column]: errno.EACCES, **dict.fromkeys(_METADATA[column], 0)}
    # An instruction is its code, how many to skip if its test holds and if it does not, and its operand.
    program = [(_LOAD, 0, 0, _ARCHITECTURE), (_IF_EQUAL, 1, 0, architecture), (_RETURN, 0, 0, _ERRNO | errno.ENOSYS)]
    program += [(_LOAD, 0, 0, _NUMBER)]
    for number, error in errors.items():
        program += [(_IF_EQUAL, 0, 1, number), (_RETURN, 0, 0, _ERRNO | error)]
    program += [(_IF_EQUAL, 0, 4, _SEND_TO[column])]  # without an address it is ``send``, as on our own channel
    program += [(_LOAD, 0, 0, _FIFTH_ARGUMENT), (_IF_EQUAL, 0, 3, 0), (_LOAD, 0, 0, _FIFTH_ARGUMENT + 4)]
    program += [(_IF_EQUAL, 0, 1, 0), (_RETURN, 0, 0, _ALLOW), (_RETURN, 0, 0, _ERRNO)]
    install_filter(program)


def install_filter(program: list[tuple[int, int, int, int]]) -> None:
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *instruction) for instruction in program))
    _checked("prctl", _SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _checked("prctl", _SET_SECCOMP, _FILTER, struct.pack("HP", len(program), ctypes.addressof(code)), 0, 0)


def _libc(function: str, *arguments: Any) -> int:
    wide = (ctypes.c_long(it) if isinstance(it, int) else it for it in arguments)
    return getattr(ctypes.CDLL(None, use_errno=True), function)(*wide)


def _checked(function: str, *arguments: Any) -> int:
    if (result := _libc(function, *arguments)) < 0:
        raise OSError(ctypes.get_errno(), f"the process cannot be confined: {os.strerror(ctypes.get_errno())}")
    return result
