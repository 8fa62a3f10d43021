"""The programs as scenarios, and trivial scenarios for the cost of a cell."""

from __future__ import annotations

import os

import pytest
import torch
from programs import PROGRAMS, inputs

from compile_suite import Run, scenario


@pytest.mark.parametrize("name", list(PROGRAMS))
@scenario
def program(run: Run, name: str) -> None:
    x, y = inputs()
    run.compile(PROGRAMS[name])(x, y).sum().backward()
    run.observe(x=x, y=y)


@pytest.mark.parametrize("number", range(int(os.environ.get("TRIVIAL_CELLS", "1"))))
@scenario
def trivial(run: Run, number: int) -> None:
    run.compile(lambda x: x + 1)(torch.full((3,), number))
