"""How a region is run. The harness compiles through this value, and every script is written from it."""

from __future__ import annotations

import ast
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from compile_suite.model.outcome import Kind

TORCH_COMPILE = "torch:compile"
FOR_EXPORT = ("dynamic_shapes", "calls", "artifact")  # keywords that no other mode gets
_FOR_INDUCTOR = ("mode", "options")


@dataclass(frozen=True, kw_only=True)
class Owed:
    """What a mode promises to do as eager does. The comparison asks for no more."""

    values: bool = True  # otherwise only the metadata of its results
    gradients: bool = True  # otherwise every call is made under no_grad, in eager too
    aliasing: bool = True  # which tensors share memory, and which objects are one
    effects: bool = True  # changes to Python state; otherwise only those to the tensors that its adapter keeps

    def covers(self, kind: Kind) -> bool:
        if kind in (Kind.REQUIRES_GRAD, Kind.ATTACHED):
            return self.gradients
        return self.aliasing or kind not in (Kind.ALIAS, Kind.OFFSET, Kind.IDENTITY)

    @property
    def waived(self) -> list[str]:
        promises = {"gradients": self.gradients, "aliasing": self.aliasing, "Python effects": self.effects}
        return [name for name, is_owed in promises.items() if not is_owed]


@dataclass(frozen=True, kw_only=True)
class Compiler:
    """A function that is called as ``torch.compile`` is, with the keywords that the mode gives it."""

    function: str = TORCH_COMPILE  # as MODULE:NAME; scripts carry one of this package. Without one there is no script
    backend: str = ""  # a registered name or MODULE:FUNCTION; without one, the function's default
    options: tuple[str, ...] = ()  # for the backend, as KEY=VALUE
    preset: str = ""  # what torch.compile calls a mode, such as max-autotune
    owed: Owed = Owed()
    stage: str = ""  # of a mode that exports: how far the program is taken
    brief: str = ""  # a shorter function that does the same to a listing, if there is one

    def compile(self, region: Callable[..., Any], keywords: Mapping[str, Any]) -> Callable[..., Any]:
        """An adapter that watches the backend gives its own among the keywords."""
        ours: dict[str, Any] = {"options": self.option_values} if self.options else {}
        ours |= {"stage": self.stage} if self.stage else {}
        if self.backend:
            ours["backend"] = pkgutil.resolve_name(self.backend) if ":" in self.backend else self.backend
        return pkgutil.resolve_name(self.function)(region, **{**ours, **keywords})

    def with_preset(self, keywords: dict[str, Any]) -> dict[str, Any]:
        """It replaces the program's own settings for Inductor, since torch.compile takes only one set."""
        return keywords | {"mode": self.preset, "options": None} if self.preset else keywords

    def source(self, region: str, keywords: Mapping[str, str], more: str = "") -> str:
        """The same call as an expression. The keywords are source too, and ``more`` names a dict of further ones."""
        if self.backend or self.preset:
            keywords = {name: value for name, value in keywords.items() if name not in _FOR_INDUCTOR}
        arguments = [f"{name}={value}" for name, value in {**self.keywords, **keywords}.items()]
        return f"{self.name}({', '.join([region, *arguments, *[f'**{more}'] * bool(more)])})"

    @property
    def keywords(self) -> dict[str, str]:
        """Those of the mode, as source."""
        backend = self.backend.replace(":", ".") if ":" in self.backend else repr(self.backend)
        given = {"backend": self.backend and backend, "options": self.options and repr(self.option_values)}
        given |= {"stage": self.stage and repr(self.stage), "mode": self.preset and repr(self.preset)}
        return {name: value for name, value in given.items() if value}

    @property
    def for_listings(self) -> Compiler:
        return replace(self, function=self.brief or self.function)

    @property
    def name(self) -> str:
        """What a script calls the function."""
        return self.function.partition(":")[2] if self.carried else self.function.replace(":", ".")

    @property
    def carried(self) -> str:
        """The function's module, if a script cannot import it."""
        return self.function.partition(":")[0] if self.function.startswith("compile_suite.") else ""

    @property
    def imports(self) -> set[str]:
        return {name.partition(":")[0] for name in (self.function, self.backend) if ":" in name} - {self.carried}

    @property
    def option_values(self) -> dict[str, object]:
        return {name: _value(text) for name, _, text in (option.partition("=") for option in self.options)}


def _value(text: str) -> object:
    try:
        return ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
    except (ValueError, SyntaxError):
        return text


UNCOMPILED = Compiler(function="compile_suite.standalone.compiler:uncompiled")
