"""Runs a region as an exported program or a package, and notes what that leaves out."""

from __future__ import annotations

import contextlib
import os
import tempfile
import weakref
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch._inductor.runtime.cache_dir_utils import cache_dir as inductor_dir

from compile_suite.dynamo.layers import ForeignCalls
from compile_suite.eager.base import Adapter
from compile_suite.eager.tensors import generator_states
from compile_suite.export.explaining import Explainer
from compile_suite.inductor import binaries
from compile_suite.model.mode import Setup
from compile_suite.standalone.compiler import compiler_settings
from compile_suite.standalone.exporting import Exported
from compile_suite.standalone.run import Call
from compile_suite.standalone.settings import merged_settings, without_own_compile
from compile_suite.standalone.shapes import leaves_by_path


class Export(Adapter):
    def __init__(self, setup: Setup, aligns_draws: bool = True) -> None:
        super().__init__(setup)
        self._aligns_draws, self._explainer = aligns_draws, Explainer()
        self._ran: weakref.WeakSet[Any] = weakref.WeakSet()
        self._kept: dict[int, object] = {}  # the tensors in which the last call shows its state

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with compiler_settings(self._aligns_draws), binaries.reusing(self.setup.cache), self._explainer.watching():
            yield

    def compile(self, function: Callable[..., Any], keywords: dict[str, Any]) -> Callable[..., Any]:
        function, own = without_own_compile(function)
        settings = merged_settings(own, keywords)
        self.traits.refused_settings.update(["mode"] * bool(settings.get("mode")))
        return super().compile(function, settings)

    def call(self, call: Call) -> tuple[Any, Any]:
        region: Any = call.compiled
        before, _ = generator_states(), tempfile.gettempdir()  # which Python then remembers
        try:
            with mock.patch.dict(os.environ, TMPDIR=inductor_dir()):  # a package is unpacked there, and may be left
                return super().call(call)
        except Exception as error:
            program = region.ran and region.ran.program
            self.traits.explanations[call.number] = self._explainer.explain(error, program, (call.args, call.kwargs))
            raise
        finally:
            self.traits.draws |= before != generator_states()
            self._note(region, call)

    def keeps(self, tensor: torch.Tensor) -> bool:
        return id(tensor) in self._kept

    def _note(self, region: Exported, call: Call) -> None:
        self.evidence.reached_backend = True
        self.traits.outside.update([call.number] * region.is_outside)
        given = [it for it in leaves_by_path((call.args, call.kwargs)).values() if not isinstance(it, torch.nn.Buffer)]
        self._kept = {id(it): it for it in (*given, *(region.ran.shown() if region.ran else ()))}
        if region.ran and region.ran.runner not in self._ran:
            self._ran.add(region.ran.runner)
            self.evidence.graphs += 1
            if region.ran.program:
                ForeignCalls(region.ran.program.graph_module).note(self.evidence)
        if region.refusal:
            why = str(region.refusal).strip().partition("\n")[0][:200]
            self.traits.left_to_eager[call.number] = f"it is outside what was exported, and is refused: {why}"
        elif not region.ran and call.number not in self.traits.explanations:
            self.traits.left_to_eager[call.number] = "the harness added it, and it is outside what was exported"
