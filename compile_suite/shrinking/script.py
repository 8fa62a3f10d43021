"""A failing listing as a short script in plain torch. No torch."""

from __future__ import annotations

import glob
import math
import os
import re
import textwrap
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from compile_suite.files.generated import remove_generated, write_generated
from compile_suite.model import Kind, Origin
from compile_suite.model.options import backend_option
from compile_suite.modes import mode_named
from compile_suite.reporting.text import printable
from compile_suite.shrinking.listing import Invocation, indented, within
from compile_suite.shrinking.symptom import NUMBERS
from compile_suite.shrinking.trials import Trial

MOST_LINES = 60
_WIDTH = 116
_FACTS = {
    Kind.ALIAS: "{0}.untyped_storage() is other.untyped_storage()",
    Kind.ATTACHED: "{0}.grad_fn is not None",
    Kind.COALESCED: "{0}.is_coalesced()",
    Kind.IDENTITY: "{0} is other",
    Kind.OFFSET: "{0}.data_ptr() - other.data_ptr()",
    Kind.SIGNED_ZERO: "({0}.signbit() & ({0} == 0)).tolist()",
    Kind.STRIDE: "{0}.stride()",
    Kind.STRUCTURE: "type({0}), torch.utils._pytree.tree_structure({0})",
    **{kind: f"{{0}}.{kind}" for kind in (Kind.DTYPE, Kind.SHAPE, Kind.DEVICE, Kind.LAYOUT, Kind.REQUIRES_GRAD)},
}
_COTANGENT = [
    "def cotangent(output, seed):",
    "    return torch.randn(output.shape, generator=torch.Generator().manual_seed(seed), dtype=torch.{}).to(output)",
]


def write_script(
    path: Path, trial: Trial, origin: Origin, most_lines: float = MOST_LINES, carries_data: bool = False
) -> str:
    """Inputs stand in the script if they are few, and otherwise in files beside it. Returns its text."""
    lines = _Script(trial, origin, inline=True).lines()
    inline = len(lines) <= most_lines
    lines = lines if inline else _Script(trial, origin, inline=False).lines()
    lines[1] += " Its inputs are tensors from the program that it was shrunk from." * carries_data
    remove_script(path)
    for number, (call, written) in enumerate(zip(trial.listing.calls, trial.prepared.written, strict=True), 1):
        if written is None or not inline:
            write_generated(path.with_suffix(f".{number}.pt"), call.files[0].read_bytes())
    write_generated(path, text := "\n".join([*lines, ""]))
    return text


def inputs_beside(script: Path) -> list[Path]:
    return sorted(script.parent.glob(f"{glob.escape(script.stem)}.*.pt"))


def remove_script(path: Path) -> None:
    """With its inputs, its facts and its report. What was edited stays."""
    remove_generated(path, path.with_suffix(".md"), path.with_suffix(".json"), *inputs_beside(path))


class _Script:
    def __init__(self, trial: Trial, origin: Origin, inline: bool) -> None:
        self._listing, self._prepared, self._result = trial.listing, trial.prepared, trial.result
        self._symptom, self._difference, self._origin = trial.symptom, trial.difference, origin
        self._written = [written if inline else None for written in self._prepared.written]
        self._mode = mode_named(self._result.mode)

    def lines(self) -> list[str]:
        places = [f"{os.path.basename(it.line.file)}:{it.line.number}" if it.line else "" for it in self._listing.steps]
        run = ["def run(function):", *indented(self._run())]
        differentiates = any("cotangent(" in line for line in run)
        complex_outputs = any("complex" in form.dtype for form in self._prepared.forms.values())
        cotangent = [line.format("complex64 if output.is_complex() else None") for line in _COTANGENT]
        cotangent = cotangent if complex_outputs else [line.replace(", dtype=torch.{}", "") for line in _COTANGENT]
        program = self._listing.function([*map(_one_line, places)])
        parts = [self._head(), *map(str.splitlines, self._listing.definitions()), program]
        parts += [cotangent * differentiates, run]
        return [line for part in parts if part for line in (*part, "", "")] + self._verdict()

    def _head(self) -> list[str]:
        result, setup = self._result, [*self._listing.settings]
        modules = {*self._listing.imports(), *self._origin.imports}
        if self._prepared.draws and result.uses_inductor and not self._symptom.own_generator:
            setup.append("torch._inductor.config.fallback_random = True  # so that it draws what eager does")
        modules |= {found[0] for line in setup if (found := re.match(r"torch\.\w+\.config", line))}
        if self._symptom.is_hang:
            modules.add("signal")
            setup.append(f"signal.alarm({math.ceil(self._origin.timeout)})")
        if result.variation == "warm":
            modules |= {"os", "subprocess", "sys", "tempfile"}
            setup += [
                'if "fill" not in sys.argv:  # another process fills the caches first',
                '    os.environ["TORCHINDUCTOR_CACHE_DIR"] = tempfile.mkdtemp()',
                '    subprocess.run([sys.executable, __file__, "fill"])',
            ]
        if ":" in result.mode:
            modules.add(result.mode.partition(":")[0])
        modules |= {"pathlib"} if None in self._written else set()
        seen = _one_line(f"With torch {result.torch} on {result.device}: {self._difference or result.message}")
        # A comment in the first two lines could declare an encoding, so foreign text starts on the third.
        head = ["# Exits 0 if torch.compile agrees with eager.", "#"]
        head += textwrap.wrap(seen, _WIDTH, initial_indent="# ", subsequent_indent="# ", max_lines=2)
        if ":" in result.mode or self._origin.imports:
            head += ["import sys", "", 'sys.path.append(".")']
        imports = [f"import {module}" for module in sorted({"torch", *modules}, key=lambda it: ("torch" in it, it))]
        return [*head, *imports, *([""] if setup else []), *setup]

    def _run(self) -> Iterator[str]:
        difference, calls = self._difference, self._listing.calls
        yield from ["torch.manual_seed(0)"] * self._prepared.draws
        for number, call in enumerate(calls[: difference.call if difference else None], 1):
            yield from self._inputs(number)
            yield from self._listing.marks()
            yield from self._call(number, call)
            for place in difference.related[-1:] if difference else ():
                if place.where.split()[1] == str(number):
                    yield f"other = {self._expression(place.path)}"
        yield f"return {self._fact()}"

    def _inputs(self, number: int) -> Iterator[str]:
        if (written := self._written[number - 1]) is None:
            names = ", ".join(self._listing.inputs) + "," * (len(self._listing.inputs) == 1)
            written = [f'{names} = torch.load(pathlib.Path(__file__).with_suffix(".{number}.pt")).values()']
        yield from wrapped(written)

    def _call(self, number: int, call: Invocation) -> Iterator[str]:
        made = [*within([(call.blocks, f"out = function({', '.join(self._listing.inputs)})")])]
        difference = self._difference
        if error := self._prepared.errors[number - 1]:
            decides = difference and difference.call == number and not difference.path
            yield from [
                "try:",
                *indented(made),
                f"except {error}:",
                f'    return "raises {error}"' if decides else "    pass",
            ]
            return
        yield from made
        paths = self._result.origin.get("outputs", {}).get(f"call {number} backward", [])
        way = difference.where.partition("backward")[2] if difference and difference.call == number else None
        if paths and (way or (self._listing.backward and (way is None or self._symptom.signature.where))):
            yield from self._backward(paths, way or "")

    def _backward(self, paths: list[str], way: str) -> Iterator[str]:
        """As in standalone/backward.py, with the same cotangents."""
        chosen = [path for path in paths if f"from {path} " in way] or paths
        outputs = f"[{', '.join(chosen)}]"
        cotangents = f"[{', '.join(f'cotangent({path}, {zlib.crc32(path.encode())})' for path in chosen)}]"
        if "create_graph" in way:
            yield f"leaves = [it for it in [{', '.join(self._listing.inputs)}] if getattr(it, 'requires_grad', False)]"
            yield f"other = torch.autograd.grad({outputs}, leaves, {cotangents}, create_graph=True, allow_unused=True)"
            yield "other = [it for it in other if it is not None and it.requires_grad]"
            yield "torch.autograd.backward(other, [it.detach() for it in other])"
        elif "other outputs" in way:
            others = ", ".join(f"{path!r}: {path}" for path in paths if path not in chosen)
            yield f"other = {{{others}}}"
            yield f"between = torch.autograd.grad({outputs}, [*other.values()], {cotangents}, allow_unused=True)"
            yield "between = dict(zip(other, between))"
        else:
            statement = f"torch.autograd.backward({outputs}, {cotangents}{', retain_graph=True' * bool(way)})"
            yield from [statement] * (2 if "twice" in way else 1)

    def _expression(self, path: str) -> str:
        return re.sub(r"^args\[(\d+)]", lambda found: self._listing.inputs[int(found[1])], path)

    @property
    def _compares_numbers(self) -> bool:
        difference = self._difference
        return bool(difference and difference.kind in (*NUMBERS, Kind.SMALL_VALUE) and difference.elements)

    def _fact(self) -> str:
        if not (difference := self._difference) or not difference.path:
            return '"returns"'
        value = self._expression(difference.path)
        if difference.kind is Kind.GRADIENT and not difference.elements:
            return f"type({value})"
        return _FACTS.get(difference.kind, "{0}").format(value)

    def _verdict(self) -> list[str]:
        result, keywords = self._result, self._listing.all_keywords()
        backend = result.mode.replace(":", ".") if ":" in result.mode else repr(self._mode.backend)
        if not (self._mode.builds_kernels or self._mode.as_written):
            keywords = {"backend": backend, **{k: v for k, v in keywords.items() if k not in ("mode", "options")}}
        if result.backend_options:
            keywords["options"] = repr(dict(map(backend_option, result.backend_options)))
        settings = "".join(f", {key}={value}" for key, value in keywords.items())
        check = "assert compiled == eager"
        if self._compares_numbers and self._difference:
            # Half of the difference that was seen: rounding stays below it, and the fault does not.
            gap = self._difference.gap
            tolerance = "rtol=0, atol=1e30" if gap is None else f"rtol=0, atol={gap / 2:.2g}"
            tolerance = "rtol=0.05, atol=0" if self._difference.kind is Kind.SMALL_VALUE else tolerance
            check = f"torch.testing.assert_close(compiled, eager, {tolerance}, equal_nan=True)"
        return [
            'print("eager:   ", eager := run(program))',
            f'print("compiled:", compiled := run(torch.compile(program{settings})))',
            check,
        ]


def wrapped(inputs: Iterable[str], width: int = _WIDTH) -> Iterator[str]:
    """The statements that make inputs, with long tensors broken inside their brackets."""
    for line in inputs:
        wraps = "torch.tensor(" in line
        yield from textwrap.wrap(line, width, subsequent_indent="    ", break_long_words=False) if wraps else [line]


def _one_line(text: str) -> str:
    return printable(" ".join(text.split()))
