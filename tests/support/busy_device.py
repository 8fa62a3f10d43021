"""The toy device as one of several cards: it runs kernels behind the host's back, and only emulates bfloat16."""

from toy_device import Module

current, errors = 0, []


def set_device(_, index):
    global current
    current = index


def synchronize(_):
    if errors:
        raise RuntimeError(errors.pop())


Module.set_device, Module.synchronize = set_device, synchronize
Module.current_device = lambda _: current
Module.is_bf16_supported = lambda _, including_emulation=True: including_emulation


def asserts_in_the_second_call(graph, _):
    calls = []

    def run(*inputs):
        calls.append(None)
        errors.extend(["device-side assert triggered"] * (len(calls) == 2))
        return graph(*inputs)

    return run
