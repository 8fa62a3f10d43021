"""The engine with real torch, and every request answered in this process."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import torch

from compile_suite import Run
from compile_suite.authoring import Options
from compile_suite.execution.engine import Engine
from compile_suite.execution.jobs import Program
from compile_suite.isolation.messages import request
from compile_suite.model import Cell, Origin
from compile_suite.model.variation import variation_named


@dataclass(frozen=True, kw_only=True)
class Body(Program):
    function: Callable
    expects_errors = True

    def loading(self):
        return request(print, end="")

    def body(self, driver):
        return self.function(Run(driver))

    def origin(self):
        return Origin()


class LocalRunner:
    """It notes the mode of each run. ``losses`` names the modes whose process is to be lost, and how."""

    torch_version = str(torch.__version__)
    imports = ()
    isolates = True

    def __init__(self, folder):
        self.cache, self.runs, self.losses = folder, [], {}
        self._numbers = itertools.count()
        self._engine = Engine(self, timeout=60)

    def new_stem(self):
        (folder := self.cache / str(next(self._numbers))).mkdir()
        return folder / "run"

    def surroundings(self):
        return None

    def ask(self, program, asked, stem, timeout):
        for mode in (job.mode.name for job in asked.arguments if hasattr(job, "mode")):
            self.runs.append(mode)
            if mode in self.losses:
                raise self.losses[mode]
        return asked.answer()

    def cell(self, function, mode, variation="", **options):
        program = Body(function=function, variation=variation_named(variation), options=Options(**options))
        return self._engine.run(Cell(scenario=function.__name__, mode=mode, device="cpu", variation=variation), program)
