"""A listing: a program as a row of steps, which can be printed as ordinary Python and made smaller. No torch."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property
from pathlib import Path

from compile_suite.model.shrunk import Line
from compile_suite.scripts.layout import indented, within

_USE = re.compile(r"\$(\w+)")


@dataclass(frozen=True)
class Step:
    """One operator. In ``code``, ``$name`` stands for an input or for the result of an earlier step.

    Code of several lines, such as a loop, has its result on the last.
    """

    name: str
    code: str
    operator: str = field(compare=False)
    assigns: bool = True  # otherwise the code is a statement
    blocks: tuple[str, ...] = ()  # the context managers around it, the outermost first
    imports: tuple[str, ...] = ()
    definitions: tuple[str, ...] = ()  # the classes that it needs, as source
    stack: tuple[Line, ...] = ()  # the user's lines, the innermost first
    modules: tuple[str, ...] = ()  # the paths of the modules that run it, the innermost first
    owner: str = ""  # the user's function that holds it
    is_number: bool = False  # whether its result is a symbolic size or the like

    @cached_property
    def uses(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(_USE.findall(self.code)))

    @property
    def text(self) -> str:
        *before, last = _USE.sub(r"\1", self.code).split("\n")
        return "\n".join([*before, f"{self.name} = " * self.assigns + last])

    @property
    def line(self) -> Line | None:
        return self.stack[0] if self.stack else None

    @property
    def essence(self) -> tuple[object, ...]:
        """What it has in common with the steps that the same code makes elsewhere."""
        return self.line, self.blocks, _USE.sub("", self.code)

    def using(self, old: str, new: str) -> Step:
        return replace(self, code=_USE.sub(lambda use: f"${new}" if use[1] == old else use[0], self.code))


@dataclass(frozen=True)
class Invocation:
    """One call of a listing."""

    number: int  # of the original call that it stands for
    files: tuple[Path, ...] = field(compare=False)  # each holds some inputs, by name
    blocks: tuple[str, ...] = ()


class Sizes(Enum):
    STATIC = auto()
    MARKED = auto()  # the dimensions that were symbolic in the original graph
    DYNAMIC = auto()  # all of them, and Python's numbers too


@dataclass(frozen=True)
class Listing:
    """Whatever the steps use and do not make is an input, so any choice of steps is a listing again."""

    steps: tuple[Step, ...]
    outputs: tuple[str, ...]
    calls: tuple[Invocation, ...] = ()
    backward: bool = False
    sizes: Sizes = Sizes.STATIC
    symbolic: dict[str, tuple[int, ...]] = field(default_factory=dict, compare=False)  # the dimensions, by name
    keywords: tuple[tuple[str, str], ...] = ()  # for torch.compile, as source
    settings: tuple[str, ...] = ()  # statements that set torch up
    held: frozenset[str] = frozenset()  # the inputs that an exported program keeps, and so are given only once

    @cached_property
    def names(self) -> list[str]:
        return [step.name for step in self.steps]

    @cached_property
    def inputs(self) -> list[str]:
        made = {*self.names}
        used = dict.fromkeys([*(name for step in self.steps for name in step.uses), *self.outputs])
        return [name for name in used if name not in made]

    def keeping(self, names: Collection[str], outputs: Iterable[str] | None = None) -> Listing:
        """Only these steps. Unless told otherwise, it returns what was returned or what the others used."""
        kept = tuple(step for step in self.steps if step.name in names)
        if outputs is None:
            outputs = [*self.outputs, *(name for step in self.steps if step.name not in names for name in step.uses)]
        wanted = {*outputs}
        returned = [name for name in self.inputs if name in self.outputs and any(name in it.uses for it in kept)]
        returned = [name for name in (*returned, *(step.name for step in kept if step.assigns)) if name in wanted]
        return replace(self, steps=kept, outputs=tuple(returned))

    def part(self, names: Collection[str], outputs: Iterable[str] | None = None) -> Listing:
        """These steps and those that compute their sizes, which as inputs would no longer be symbolic."""
        kept, numbers = {*names}, {step.name for step in self.steps if step.is_number}
        for step in reversed(self.steps):
            kept.update(numbers.intersection(step.uses) if step.name in kept else ())
        return self.keeping(kept, outputs)

    def functions(self) -> list[Listing]:
        """The first run of each of the user's functions. Those that run least often come first, and then the short."""
        runs: dict[str, list[list[Step]]] = {}
        for step in self.steps:
            earlier = runs.setdefault(step.owner, [])
            if not earlier or (step.essence == earlier[0][0].essence and step.line != earlier[-1][-1].line):
                earlier.append([])
            earlier[-1].append(step)
        ordered = sorted(runs.values(), key=lambda each: (len(each), len(each[0])))
        return [self.part({step.name for step in each[0]}) for each in ordered]

    def exposed(self) -> Listing:
        """It returns the result of every step."""
        return replace(self, outputs=tuple(step.name for step in self.steps if step.assigns))

    def bypassing(self, name: str, stand_in: str) -> Listing:
        """Without one step, whose users take another value."""
        steps = tuple(step.using(name, stand_in) for step in self.steps if step.name != name)
        outputs = dict.fromkeys(stand_in if output == name else output for output in self.outputs)
        return replace(self, steps=steps, outputs=tuple(outputs))

    def imports(self) -> list[str]:
        return sorted({module for step in self.steps for module in step.imports})

    def definitions(self) -> list[str]:
        return sorted({source for step in self.steps for source in step.definitions})

    def function(self, remarks: Sequence[str] = ()) -> list[str]:
        """The lines of ``def program``, with a comment for each step that has a remark."""
        texts = [step.text for step in self.steps]
        for index, remark in enumerate(remarks):
            texts[index] += f"  # {remark}" * bool(remark)
        body = [*within([(step.blocks, text) for step, text in zip(self.steps, texts, strict=True)])]
        body.append(f"return ({', '.join(self.outputs)}{',' * (len(self.outputs) == 1)})")
        return [f"def program({', '.join(self.inputs)}):", *indented(body)]

    def marks(self) -> list[str]:
        """The statements that make the dimensions of the inputs symbolic."""
        marked = [name for name in self.inputs if self.symbolic.get(name)] if self.sizes is Sizes.MARKED else []
        return [f"torch._dynamo.maybe_mark_dynamic({name}, {[*self.symbolic[name]]})" for name in marked]

    def holding(self) -> list[str]:
        """The statements, for the first call, that make buffers of the inputs which are held."""
        return [f"{name} = torch.nn.Buffer({name}.detach())" for name in self.inputs if name in self.held]

    def all_keywords(self) -> dict[str, str]:
        return dict(self.keywords) | ({"dynamic": "True"} if self.sizes is Sizes.DYNAMIC else {})
