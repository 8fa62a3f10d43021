"""Makes a starting Python the stand-in for a fork of ``parent.py``, which runs its command. If refused, it goes on."""

import os
import sys

# These import no torch, or must see it being imported.
FRESH = "compile_suite"
BUT_THROUGH_PYTEST = ("run", "list", "lint")


def gains(arguments):
    """No option of Python's own can be given to a fork."""
    if arguments[:1] == ["-m"]:
        return not arguments[1].startswith(FRESH) or "".join(arguments[2:3]) in BUT_THROUGH_PYTEST
    return bool(arguments) and (arguments[0] == "-c" or arguments[0].endswith(".py"))


def restrictions():
    """A fork of the parent would be free of these, and Landlock needs the last."""
    with open("/proc/self/status") as status:
        return [line for line in status if line.startswith(("Uid", "Gid", "Cap", "Umask", "Seccomp", "NoNewPrivs"))]


def stand_in(address, arguments):
    import marshal
    import signal
    import socket

    descriptors = [int(name) for name in os.listdir("/proc/self/fd") if os.path.exists(f"/proc/self/fd/{name}")]
    command = (arguments, dict(os.environ), os.getcwd(), sys.path, descriptors, (sys.prefix, restrictions()))
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as parent:
        try:
            parent.connect(address)
        except OSError:  # as in a confined process
            return
        socket.send_fds(parent, [marshal.dumps(command)], descriptors)
        if (answer := parent.recv(16)) == b"refused":
            return
    if (status := int(answer)) < 0:
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status)


_arguments = sys.orig_argv[2:] if sys.orig_argv[1:2] == ["-u"] else sys.orig_argv[1:]  # xdist's workers have -u
if "WARM_PARENT" in os.environ and gains(_arguments):
    stand_in(os.environ["WARM_PARENT"], _arguments)
