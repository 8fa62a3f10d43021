"""Backends with one planted fault each."""

import ctypes
import os
import signal
import subprocess
import time

import torch


def on_first_output(change):
    def backend(graph, _):
        def run(*inputs):
            first, *rest = graph(*inputs)
            return [change(first, [value for value in inputs if isinstance(value, torch.Tensor)]), *rest]

        return run

    return backend


def on_run(action):
    return on_first_output(lambda out, _: (action(), out)[1])


def offset(graph, _):
    return lambda *inputs: [out + 0.05 for out in graph(*inputs)]


def with_element(out, value):
    changed = out.clone()
    changed[0, 1] = value
    return changed


def with_hook(hook):
    def change(out, _):
        out = out.clone()
        out.register_hook(hook)
        return out

    return on_first_output(change)


def fail(error):
    raise error


def write_to_input(out, inputs):
    next(value for value in inputs if not value.requires_grad).data.add_(1)
    return out


def share_storage(out, inputs):
    shared = next(value for value in inputs if not value.requires_grad)
    shared.data.copy_(out)
    out.data = shared.data
    return out


def reuses_its_output(graph, _):
    buffer = torch.zeros(2)
    return lambda *inputs: [buffer.copy_(graph(*inputs)[0])]


def loses_append(graph, _):
    import target

    return lambda *inputs: (target.LOG.clear(), graph(*inputs))[1]


def cannot_compile(graph, _):
    raise NotImplementedError("no lowering for this")


def swallows(graph, _):
    return lambda *inputs: [torch.zeros(1)]


def raises_another(graph, _):
    return lambda *inputs: fail(KeyError("planted"))


honest = on_first_output(lambda out, _: out)
value = on_first_output(lambda out, _: out * 1.001)
nonfinite = on_first_output(lambda out, _: with_element(out, float("nan")))
dtype = on_first_output(lambda out, _: out.double())
shape = on_first_output(lambda out, _: out[None])
device = on_first_output(lambda out, _: out.detach().to("meta"))
layout = on_first_output(lambda out, _: out.to_sparse())
requires_grad = on_first_output(lambda out, _: out.detach())
attached = on_first_output(lambda out, _: out.detach().requires_grad_())
structure = on_first_output(lambda out, _: [out])
stride = on_first_output(lambda out, _: out.t().contiguous().t())
signed_zero = on_first_output(lambda out, _: torch.where(out == 0, -(-out + 0), out))
gradient = with_hook(lambda cotangent: cotangent.flip(0))  # a uniform cotangent would hide this
backward_error = with_hook(lambda _: fail(RuntimeError("planted")))
state = on_first_output(write_to_input)
alias = on_first_output(share_storage)
error = on_run(lambda: fail(ValueError("planted")))
python_state = loses_append
grad_mode = on_run(lambda: torch.set_default_dtype(torch.float64))

segfault = on_run(lambda: ctypes.string_at(0))
abort = on_run(os.abort)
exit_zero = on_run(lambda: os._exit(0))
killed = on_run(lambda: (time.sleep(1), os.kill(os.getpid(), signal.SIGKILL)))
hang = on_run(lambda: (subprocess.Popen(["sleep", "600"], start_new_session=True), print("hanging"), time.sleep(600)))
