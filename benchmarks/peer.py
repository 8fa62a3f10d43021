"""The programs on PyTorch's own test base, with ``assert_close``."""

from __future__ import annotations

import torch
from programs import PROGRAMS, inputs
from torch._inductor.test_case import TestCase
from torch.testing._internal.common_utils import instantiate_parametrized_tests, parametrize


@instantiate_parametrized_tests
class Peer(TestCase):
    @parametrize("name", list(PROGRAMS))
    @parametrize("backend", ["none", "eager", "aot_eager", "inductor"])
    def test_program(self, name: str, backend: str) -> None:
        program, results = PROGRAMS[name], []
        for function in (program, program if backend == "none" else torch.compile(program, backend=backend)):
            x, y = inputs()
            result = function(x, y)
            result.sum().backward()
            results.append((result, x.grad, y.grad))
        torch.testing.assert_close(*results)
