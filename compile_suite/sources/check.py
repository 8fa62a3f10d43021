"""A ``check`` target: ``build()`` returns a callable and its arguments."""

from __future__ import annotations

import importlib
import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from compile_suite.isolation.messages import Request, request
from compile_suite.model import Cell, Mode, Origin, Policy, Refusal
from compile_suite.model.origin import ALL_EXTRAS
from compile_suite.scripts.focus import Focus
from compile_suite.scripts.layout import indented, within
from compile_suite.scripts.writing import Written
from compile_suite.sources.importing import import_file, refusing
from compile_suite.sources.source import Source

if TYPE_CHECKING:
    from compile_suite.standalone.run import Driver

_FORM = (
    "it must return (callable, args) or (callable, args, kwargs), "
    "where args is a tuple, or a list of tuples for several calls; a dict in place of a tuple holds keywords"
)
_EXPORTING = ("dynamic_shapes", "artifact")


class _Address(NamedTuple):
    place: str  # a file or a module
    is_file: bool
    function: str
    folder: str  # where its imports are found


@dataclass(frozen=True, kw_only=True)
class CheckOrigin(Origin):
    place: str
    is_file: bool
    function: str
    folder: str
    options: dict[str, bool]
    dynamic_shapes: str = ""
    artifact: str = ""


@dataclass(frozen=True, kw_only=True)
class CheckTarget(Source[CheckOrigin]):
    """``scenario`` is the target as it was typed."""

    name = "check"
    policy = Policy.MUST_PASS
    origin_type = CheckOrigin
    has_extras = True

    family: str = "check"
    directory: str = field(default_factory=os.getcwd)  # where it was typed
    keywords: tuple[str, ...] = ()  # those of torch.compile that are on
    flags: tuple[str, ...] = ()  # for the rerun command
    dynamic_shapes: str = ""  # the name of a variable in its file

    def loading(self) -> Request[None]:
        """A file that was written for torchrun reads its rank when it is imported."""
        return request(_load_for_ranks) if self.options.ranks else request(_load, self._address())

    def body(self, driver: Driver) -> None:
        from compile_suite.standalone.check import check_target
        from compile_suite.standalone.run import Invalid

        check_target(driver, self.built, self.compile_keywords(), not self.variation.without_gradients)
        if driver.devices_seen and driver.device.type not in driver.devices_seen:
            function = self._address().function
            raise Invalid(f"no tensor is on {driver.device}: {function}() puts them on {driver.devices_seen[0]}")

    def compile_keywords(self) -> dict[str, Any]:
        """In a child. It imports the target's file, outside the block that sets the device."""
        _load(address := self._address())
        keywords: dict[str, Any] = dict.fromkeys(self.keywords, True)
        if self.is_exported:
            declared = _variable(address, self.dynamic_shapes) if self.dynamic_shapes else None
            keywords |= {"dynamic_shapes": declared, "artifact": self.artifact}
        return keywords

    def built(self) -> Any:
        """In a child: the callable and its arguments."""
        address = self._address()
        with refusing(f"{address.function}()"):
            built = _builder(address)()
        _check_form(built, address.function)
        _check_declaration(built, self.dynamic_shapes, self.compile_keywords().get("dynamic_shapes"))
        return built

    def origin(self) -> CheckOrigin:
        exporting = {name: getattr(self, name) for name in _EXPORTING}
        return CheckOrigin(**self._address()._asdict(), options=dict.fromkeys(self.keywords, True), **exporting)

    @classmethod
    def restored(cls, cell: Cell, origin: CheckOrigin) -> CheckTarget:
        typed, exporting = f"{origin.place}:{origin.function}", {name: getattr(origin, name) for name in _EXPORTING}
        return cls(scenario=typed, directory=origin.folder, keywords=(*origin.options,), **exporting)

    def rerun(self, mode: Mode, device: str) -> list[str]:
        flags = [f"--{flag}" for flag in (*self.choosing(mode), f"device={device}")]
        flags += [f"--dynamic-shapes={self.dynamic_shapes}"] * bool(mode.exports and self.dynamic_shapes)
        flags += [f"--artifact={self.artifact}"] * bool(mode.exports and self.artifact)
        return ["compile-suite", self.name, self.scenario, *flags, *self.flags]

    @classmethod
    def shrink_command(cls, cell: Cell, results: str) -> str:
        return f"compile-suite shrink {cell.rerun.removeprefix(f'compile-suite {cls.name} ')} --out shrunk"

    @classmethod
    def write_out(cls, origin: CheckOrigin, focus: Focus) -> Written:
        """The calls of ``check_target`` in standalone/check.py, as far as the focus."""
        last, left_out = focus.point.call, [point.call for point in focus.left_out if not point.backward]
        most = 2 if origin.is_exported else 3
        rounds = 1 if ALL_EXTRAS in origin.dropped else min(most, last or most)
        third = "torch.no_grad() if number > 2 * len(calls) else contextlib.nullcontext()" * (rounds == 3)
        each = [f"if number in {left_out}:", "    continue"] * bool(left_out)
        each += focus.in_a_loop("region(*args, **kwargs)", third)
        keywords = "".join(f", {name}=True" for name in origin.options if name.isidentifier())
        made, setup = "calls" + f" * {rounds}" * (rounds > 1), []
        if origin.is_exported:
            declared = f"module.{origin.dynamic_shapes}" if origin.dynamic_shapes else "None"
            keywords += f", dynamic_shapes={declared}, calls=calls" + f", artifact={origin.artifact!r}" * bool(
                origin.artifact
            )
            if rounds > 1:
                each = ["if number > 2 * len(calls):", "    reset()", *each]
                later = f"later_calls(fn, calls, {declared}, {origin.artifact!r})"
                setup = [f"later = [it.arguments for it in {later} if it.arguments]"]
                setup.append(f"reset = {'lambda: None' if origin.artifact else 'resetting(fn, calls)'}")
                made += " + later"
        elif rounds > 1:
            setup = ["torch._dynamo.config.recompile_limit *= 3  # for the calls that are made again"]
        lines = [
            f"fn, *given = module.{origin.function}()",
            "calls = calls_of(*given)",
            f"region = compiler(fn{keywords})",
            *setup,
            f"for number, (args, kwargs) in enumerate({made}, 1):",
            *indented(each),
            *focus.after_all_calls,
        ]
        load = f"module = {'load_file' if origin.is_file else 'importlib.import_module'}({origin.place!r})"
        on_device = within([((f"torch.device({focus.device!r})",) * (focus.device != "cpu"), "\n".join(lines))])
        return Written(run=[load, "seed_everything()", *on_device], path=[origin.folder])

    def _address(self) -> _Address:
        return _parse(self.scenario, self.directory)


def _parse(typed: str, directory: str) -> _Address:
    place, _, function = typed.rpartition(":")
    if not place or not re.fullmatch(r"\w+(\.\w+)*", function):
        raise Refusal("a target is FILE.py:FUNCTION or package.module:FUNCTION")
    if not place.endswith(".py") and re.fullmatch(r"\w+(\.\w+)*", place):
        return _Address(place, False, function, directory)
    file = os.path.abspath(os.path.join(directory, place))
    if not os.path.isfile(file):
        raise Refusal(f"{place} is a folder" if os.path.isdir(file) else f"no such file: {place}")
    return _Address(file, True, function, os.path.dirname(file))


def _load(address: _Address) -> None:
    _builder(address)


def _load_for_ranks() -> None:
    importlib.import_module("torch.distributed.tensor")


def _module(address: _Address) -> Any:
    place, is_file, _, folder = address
    if sys.path[0] != folder:
        sys.path.insert(0, folder)
    sys.argv[:] = [place]
    with refusing(f"importing {place}"):
        return import_file(_module_name(place), place) if is_file else importlib.import_module(place)


def _builder(address: _Address) -> Any:
    found = _module(address)
    for name in address.function.split("."):
        if not callable(found := getattr(found, name, None)):
            raise Refusal(f"{address.place} has no function {address.function!r}")
    return found


def _variable(address: _Address, name: str) -> Any:
    variables = vars(_module(address))
    if variables.get(name) is None:
        raise Refusal(f"{address.place} has no variable {name!r} with dynamic shapes, for --dynamic-shapes")
    return variables[name]


def _check_declaration(built: Any, name: str, dynamic_shapes: Any) -> None:
    from compile_suite.standalone.check import calls_of
    from compile_suite.standalone.shapes import declared_dimensions

    try:
        declared_dimensions(built[0], calls_of(*built[1:])[0], dynamic_shapes)
    except Exception as error:
        why = str(error).partition("\n")[0]
        raise Refusal(f"{name} does not fit the first call: {type(error).__name__}: {why}") from None


def _module_name(file: str) -> str:
    name = re.sub(r"\W", "_", Path(file).stem)
    taken = name in sys.modules and getattr(sys.modules[name], "__file__", None) != file
    return f"{name}_target" if taken else name


def _check_form(built: Any, name: str) -> None:
    if not isinstance(built, (tuple, list)) or len(built) not in (2, 3):
        size = f" of {len(built)}" if isinstance(built, (tuple, list)) else ""
        raise Refusal(f"{name}() returned a {type(built).__name__}{size}; {_FORM}")
    function, args, kwargs = built[0], built[1], built[2] if len(built) == 3 else {}
    if not callable(function):
        raise Refusal(f"{name}() returned a {type(function).__name__} in place of the callable; {_FORM}")
    for role, given, kinds in (("args", args, (tuple, Mapping)), ("kwargs", kwargs, Mapping)):
        calls = given if isinstance(given, list) else [given]
        if not calls or not all(isinstance(call, kinds) for call in calls):
            shape = f"a {type(given).__name__}" if calls else "an empty list"
            raise Refusal(f"{name}() returned {shape} as {role}; {_FORM}")
        if any(not isinstance(key, str) for call in calls if isinstance(call, Mapping) for key in call):
            raise Refusal(f"{name}() returned a dict as {role} whose keys are not all strings; {_FORM}")
    if isinstance(args, list) and isinstance(kwargs, list) and len(args) != len(kwargs):
        raise Refusal(f"{name}() returned args for {len(args)} calls and kwargs for {len(kwargs)}")
