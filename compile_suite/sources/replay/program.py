"""The recorded calls of one callable, as a program."""

from __future__ import annotations

import base64
import contextlib
import importlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from compile_suite.files.places import user_paths
from compile_suite.isolation.messages import Request, request
from compile_suite.model import Mode, Origin, Policy, Refusal
from compile_suite.sources.importing import refusing
from compile_suite.sources.replay.calls import Call
from compile_suite.sources.source import Source, Written

if TYPE_CHECKING:
    from compile_suite.execution.driver import RecordingDriver

_SCRIPT = """\
def repro_program(driver):
    import base64

    sys.path[:0] = {path!r}
    HARNESS["replay_calls"](driver, [({target!r}, base64.b64decode(payload)) for payload in CALLS])


CALLS = {calls!r}"""


@dataclass(frozen=True, kw_only=True)
class ReplayOrigin(Origin):
    module: str
    names: list[str]
    path: list[str]
    calls: list[str]  # each one's arguments, saved by torch, in base 64


@dataclass(frozen=True, kw_only=True)
class RecordedCalls(Source[ReplayOrigin]):
    name = "replay"
    policy = Policy.RATCHET
    origin_type = ReplayOrigin

    package: str
    path: tuple[str, ...]
    calls: tuple[Call, ...]
    flags: tuple[str, ...] = ()  # for the rerun command, as NAME=VALUE

    def loading(self) -> Request[None]:
        return request(_load, self.path, self.package)

    def body(self, driver: RecordingDriver) -> None:
        from compile_suite.standalone.replay import replay_calls
        from compile_suite.standalone.run import Invalid

        @contextlib.contextmanager
        def restoring(number: int) -> Iterator[None]:
            try:
                with refusing(f"restoring call {number}"):
                    yield
            except Refusal as refusal:
                raise Invalid(str(refusal), number, uncheckable=True) from None

        replay_calls(driver, [(call.target, call.payload) for call in self.calls], restoring)

    def origin(self) -> ReplayOrigin:
        module, names = self.calls[0].target
        calls = [base64.b64encode(call.payload).decode() for call in self.calls]
        return ReplayOrigin(module=module, names=list(names), path=user_paths(list(self.path)), calls=calls)

    def rerun(self, mode: Mode, device: str) -> list[str]:
        flags = (f"replay={self.package}", *self.choosing(mode), f"scenario={self.scenario}", *self.flags)
        return ["pytest", *dict.fromkeys(call.test for call in self.calls), *(f"--compile-{flag}" for flag in flags)]

    @classmethod
    def write_out(cls, origin: ReplayOrigin) -> Written:
        return Written(_SCRIPT.format(target=(origin.module, tuple(origin.names)), **vars(origin)), ("replay",))


def _load(path: tuple[str, ...], package: str) -> None:
    sys.path[:] = path
    with refusing(f"importing {package}"):
        importlib.import_module(package)
