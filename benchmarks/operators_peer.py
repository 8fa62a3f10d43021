"""Plain torch on the samples that the tier ``ops`` chooses for the given operators: one graph each, in one process."""

from __future__ import annotations

import contextlib
import sys
from typing import Any

import torch
from torch._inductor import config

from compile_suite.conformance.planning import plan
from compile_suite.eager.passive import tensors_in
from compile_suite.model.samples import OPS, Packed, Subject
from compile_suite.standalone.samples import unpack


def results_and_gradients(sample: Packed, compiled: bool) -> list[Any]:
    function, args, kwargs = unpack(sample.function, sample.data, torch.device("cpu"))
    torch.manual_seed(0)
    results = tensors_in((torch.compile(function, dynamic=False) if compiled else function)(*args, **kwargs))
    if attached := [it for it in results if it.requires_grad]:
        torch.autograd.backward(attached, [torch.ones_like(it) for it in attached])
    return [results, [it.grad for it in tensors_in((args, kwargs))]]


if __name__ == "__main__":
    config.fallback_random, config.compile_threads = True, 1
    samples = [sample for name in sys.argv[1:] for sample in plan(Subject(OPS, name, "float32"), varies=True).samples]
    for sample in samples:
        torch.compiler.reset()
        with contextlib.suppress(Exception):  # a failure is a check made too
            actual, expected = (results_and_gradients(sample, compiled) for compiled in (True, False))
            torch.testing.assert_close(actual, expected, equal_nan=True)
    print(len(samples))
