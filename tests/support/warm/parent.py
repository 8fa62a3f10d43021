"""A process that has imported torch and compiled once, and whose forks run the commands of stand-ins.

It imports nothing of the product, so each command still loads and starts all of that for itself.
"""

import atexit
import contextlib
import ctypes
import fcntl
import gc
import importlib
import marshal
import os
import runpy
import select
import signal
import socket
import sys
import tempfile
import threading
import types

import numpy
import psutil
import torch
import torch._dynamo
import tqdm
from sitecustomize import restrictions

# Torch reads none of these when it is imported. A command that sets any other variable starts fresh.
FREE = ("COMPILE_SUITE_", "EXPECTTEST_", "PYTEST_", "PYTHONPATH", "WARM_PARENT", "COLUMNS", "LINES", "PWD", "SHLVL")
FREE += ("REPRO_ANSWER", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "PYTHONDONTWRITEBYTECODE")
FREE += ("SUBJECT_",)  # for a test to steer the program that it has written
PR_SET_CHILD_SUBREAPER = 36


def warm_up():
    def program(values):  # a matmul would start OpenMP's threads
        return (values * 3).exp() + 19

    tqdm.tqdm.monitor_interval = 0  # even torch's hidden bars would start a thread, and make a lock that forks share
    tqdm.tqdm.set_lock(threading.RLock())
    training = not torch.accelerator.current_accelerator()  # a build for one cannot fork once autograd has started
    # A hit in a cache would skip the very start-up that is wanted, and a pool of threads would not survive a fork.
    inductor = torch._inductor.config.patch(fx_graph_cache=False, compile_threads=1)
    with inductor, torch._functorch.config.patch(enable_autograd_cache=False):
        for backend in ("aot_eager", "inductor"):
            torch.compile(program, backend=backend)(torch.ones(19, requires_grad=training))
    torch._inductor.codecache.torch_key()
    torch.compiler.reset()
    torch._dynamo.utils.counters.clear()


def serve(listener):
    """Returns only in a fork, with its command. The parent ends when its input is closed."""
    own = dict(os.environ)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        with listener.accept()[0] as stand_in:
            message, descriptors, _, _ = socket.recv_fds(stand_in, 1 << 20, 64)
            arguments, variables, folder, path, numbers, standing = marshal.loads(message) if message else [{}] * 6
            differs = any(own.get(name) != value for name, value in variables.items() if not name.startswith(FREE))
            if differs or standing != (sys.prefix, restrictions()):
                with contextlib.suppress(OSError):
                    stand_in.send(b"refused")
            elif not os.fork():
                listener.close()
                fork_and_watch(stand_in, descriptors)
                stand_in.close()
                take_over(dict(zip(numbers, descriptors, strict=True)), variables, folder, path)
                return arguments
            for descriptor in descriptors:
                os.close(descriptor)
    sys.exit()


def fork_and_watch(stand_in, descriptors):
    """Returns only in the fork. When that or its stand-in ends, so does the other, and all that it started."""
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    if not (pid := os.fork()):
        os.setsid()
        return
    try:
        for descriptor in descriptors:
            os.close(descriptor)
        if stand_in in select.select([stand_in, os.pidfd_open(pid)], [], [])[0]:
            os.kill(pid, signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        while orphans := psutil.Process().children():
            for orphan in orphans:
                orphan.kill()
                os.waitpid(orphan.pid, 0)
        stand_in.send(b"%d" % status)
    finally:
        os._exit(0)


def take_over(descriptors, variables, folder, path):
    above = {number: fcntl.fcntl(it, fcntl.F_DUPFD, max(descriptors) + 1) for number, it in descriptors.items()}
    for descriptor in descriptors.values():
        os.close(descriptor)
    for number, descriptor in above.items():
        os.dup2(descriptor, number)
        os.close(descriptor)
    os.environ.clear()
    os.environ.update(variables)
    os.chdir(folder)
    sys.path[:], sys.dont_write_bytecode = path, bool(variables.get("PYTHONDONTWRITEBYTECODE"))
    importlib.invalidate_caches()
    tempfile.tempdir = None
    torch.seed()
    numpy.random.seed()


def run(first, *rest):
    """As ``python`` does with these arguments."""
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    if first == "-m":
        sys.argv[:] = [first, *rest[1:]]
        sys.path.insert(0, os.getcwd())
        runpy._run_module_as_main(rest[0])
    elif first == "-c":
        sys.argv[:] = [first, *rest[1:]]
        sys.path.insert(0, "")
        exec(rest[0], vars(main))
    else:
        sys.argv[:], main.__file__ = [first, *rest], os.path.abspath(first)
        sys.path.insert(0, os.path.dirname(os.path.realpath(first)))
        with open(first, "rb") as file:
            code = compile(file.read(), main.__file__, "exec")
        exec(code, vars(main))


def exit_quickly(status):
    """Python would go on to take torch's modules apart, which is most of the time of a short command."""
    threading._shutdown()
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    os._exit(status)


if __name__ == "__main__":
    if torch.accelerator.is_available():
        sys.exit()  # compiling would start it, and then no fork is safe
    warm_up()
    if not os.fork():  # OpenBLAS stops its threads at a fork
        os._exit(0)
    os.wait()
    if psutil.Process().num_threads() > 1:
        sys.exit()  # a fork would wait for threads that it does not have
    gc.collect()
    gc.freeze()
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    listener.bind(sys.argv[1])
    listener.listen()
    print("ready", flush=True)
    arguments = serve(listener)
    try:
        run(*arguments)
    except SystemExit as ending:
        if not isinstance(ending.code, int):
            raise
        exit_quickly(ending.code)
    exit_quickly(0)
