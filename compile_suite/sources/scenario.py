"""A scenario: import its file, and call it with fresh copies of its parameters."""

from __future__ import annotations

import ast
import importlib
import inspect
import math
import pickle
import sys
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from compile_suite.files.places import user_paths
from compile_suite.isolation.messages import Request, request
from compile_suite.model import Cell, Mode, Origin, Policy, Refusal
from compile_suite.model.variation import cell_id
from compile_suite.scripts.carrying import file_of, used_by
from compile_suite.scripts.focus import Focus
from compile_suite.scripts.writing import Written
from compile_suite.sources.extract import binds, extract
from compile_suite.sources.importing import import_file, refusing
from compile_suite.sources.source import CARRIES_DATA, Source

if TYPE_CHECKING:
    from compile_suite.standalone.run import Driver


@dataclass(frozen=True, kw_only=True)
class ScenarioOrigin(Origin):
    module: str
    names: list[str]
    arguments: dict[str, str | None]  # as source, where that can be written
    file: str = ""  # none for the catalog, which is wherever this package is
    path: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Scenario(Source[ScenarioOrigin]):
    name = "scenario"
    policy = Policy.BASELINE
    origin_type = ScenarioOrigin
    expects_errors = True

    path: tuple[str, ...]
    modules: tuple[tuple[str, str], ...]  # the name and file of each conftest that applies, and last of its own module
    names: tuple[str, ...]  # the way from the module to the function
    arguments: bytes = b""
    node: str = ""  # pytest's id for it, up to the device and mode; none for the catalog
    flags: tuple[str, ...] = ()  # for the rerun command, as NAME=VALUE

    def loading(self) -> Request[None]:
        return request(_load, self.path, self.modules)

    def body(self, driver: Driver) -> object:
        from compile_suite.standalone.run import Invalid, Run

        function: Any = sys.modules[self.modules[-1][0]]
        for name in self.names:
            function = getattr(function, name)
            function = function() if inspect.isclass(function) else function
        returned = function(run=Run(driver), **self._arguments())
        if _is_deferred(returned, function):
            if inspect.iscoroutine(returned):
                returned.close()  # or Python warns that it was never awaited
            raise Invalid(f"{self.names[-1]} is or returns a generator or coroutine, so calling it ran nothing")
        return returned

    def _arguments(self) -> dict[str, Any]:
        return pickle.loads(self.arguments)

    def origin(self) -> ScenarioOrigin:
        module, file = self.modules[-1]
        arguments: dict[str, str | None] = {}
        for name, value in (values := self._arguments()).items():
            try:
                arguments[name] = _as_source(value, module)
            except ValueError:
                arguments[name] = None
        file, path = (file, user_paths(sys.path)) if self.node else ("", [])
        private = bool(file) and not all(map(_is_an_option, values.values()))
        names = list(self.names)
        return ScenarioOrigin(module=module, names=names, arguments=arguments, file=file, path=path, private=private)

    @classmethod
    def is_the_users(cls, origin: ScenarioOrigin) -> bool:
        return bool(origin.file)

    def rerun(self, mode: Mode, device: str) -> list[str]:
        chosen = [*self.choosing(mode), f"device={device}"]
        if not self.node:
            return [
                "compile-suite",
                "run",
                *(f"--{flag}" for flag in (f"scenario={self.scenario}", *chosen, *self.flags)),
            ]
        chosen += [] if self.options.tier == "default" else [f"tier={self.options.tier}"]
        return [
            "pytest",
            f"{self.node}{cell_id(device, mode.name, self.variation)}]",
            *(f"--compile-{flag}" for flag in (*chosen, *self.flags)),
        ]

    @classmethod
    def write_out(cls, origin: ScenarioOrigin, focus: Focus) -> Written:
        file = _file_of(origin)
        arguments = "".join(f", {name}={source}" for name, source in origin.arguments.items())
        call = "().".join(origin.names) + f"(run=driver{arguments})"
        wanted = used_by(ast.parse(call)) - {"driver"}
        if not binds(file, origin.names[0]):
            raise Refusal(f"no statement of {file} defines {origin.names[0]!r} by that name; use the rerun command")
        code = extract(file, wanted, origin.module.rpartition(".")[0])
        imports = "".join(f"import {name}\n" for name in ("importlib", "torch") if name in wanted)
        code = f"{imports}{code}\n\n\ndef repro_program(driver):\n    return {call}"
        focused, run = focus.through_driver("repro_program(driver)", is_scenario=True)
        notes = [CARRIES_DATA] * origin.private
        return Written(run=run, definitions=[focused], users_code=code, path=origin.path, notes=notes)

    @classmethod
    def restored(cls, cell: Cell, origin: ScenarioOrigin) -> Scenario:
        return _Stored(
            scenario=cell.scenario,
            family=cell.family,
            path=(*origin.path, *sys.path),
            modules=((origin.module, str(_file_of(origin))),),
            names=tuple(origin.names),
            stored=origin,
        )


@dataclass(frozen=True, kw_only=True)
class _Stored(Scenario):
    """From a results file, which has the arguments as source."""

    stored: ScenarioOrigin

    def _arguments(self) -> dict[str, Any]:
        names = {**vars(sys.modules[self.stored.module]), "torch": sys.modules["torch"], "importlib": importlib}
        return {name: eval(str(source), names) for name, source in self.stored.arguments.items()}

    def origin(self) -> ScenarioOrigin:
        return self.stored


def _file_of(origin: ScenarioOrigin) -> Path:
    """Refuses an origin from which the call cannot be made again."""
    if not origin.names:
        raise Refusal("the results file does not say where this cell came from")
    if unwritable := [name for name, source in origin.arguments.items() if source is None]:
        raise Refusal(f"the value of {unwritable[0]!r} cannot be written as source")
    return Path(origin.file) if origin.file else file_of(origin.module)


def _is_an_option(value: object) -> bool:
    """Any other value, such as a text or a tensor, may be a fixture's secret or data."""
    if type(value) is tuple:
        return all(type(item) is int for item in value)  # a shape
    is_named = inspect.isroutine(value) or inspect.isclass(value) or type(value).__name__ == "dtype"
    return is_named or value is None or type(value) in (bool, int, float)


def _is_deferred(returned: object, function: Any) -> bool:
    """Only the result can tell, since a wrapper may well run the coroutine that it wraps."""
    if inspect.isgenerator(returned):
        return inspect.getgeneratorstate(returned) == inspect.GEN_CREATED
    if isinstance(returned, (AbstractContextManager, AbstractAsyncContextManager)):  # by contextlib.contextmanager
        inner = inspect.unwrap(function)
        return inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner)
    return inspect.isawaitable(returned) or inspect.isasyncgen(returned)


def _load(path: tuple[str, ...], modules: tuple[tuple[str, str], ...]) -> None:
    sys.path[:] = path
    for name, file in modules:
        with refusing(f"importing {file} outside pytest"):
            import_file(name, file, rewrite_asserts=True)


def _as_source(value: Any, home: str) -> str:
    kind = type(value)
    if kind is float and not math.isfinite(value):
        return f"float('{value}')"
    if value is None or kind in (bool, int, float, complex, str, bytes):
        return repr(value)
    if kind in (list, tuple):
        return ("[{}]" if kind is list else "({})").format("".join(f"{_as_source(item, home)}, " for item in value))
    if kind is dict:
        return (
            "{" + ", ".join(f"{_as_source(key, home)}: {_as_source(item, home)}" for key, item in value.items()) + "}"
        )
    if kind.__module__ == "torch" and kind.__name__ in ("dtype", "layout", "memory_format", "Size"):
        return repr(value)
    if kind.__module__ == "torch" and kind.__name__ == "Tensor" and not value.is_sparse:
        values = _as_source(value.tolist(), home)
        return f"torch.tensor({values}, dtype={value.dtype}, requires_grad={value.requires_grad})"
    module, name = getattr(value, "__module__", None) or "", getattr(value, "__name__", "")
    if getattr(sys.modules.get(module), name, None) is value:
        return name if module == home else f"importlib.import_module({module!r}).{name}"
    raise ValueError
