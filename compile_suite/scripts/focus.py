"""The one value that a script looks at, and the statements that lead to it."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from compile_suite.model import Difference, Kind, Origin
from compile_suite.model.origin import ALL_EXTRAS
from compile_suite.model.outcome import NUMBERS
from compile_suite.model.point import END, Backward, Point, backward_of, point_labelled
from compile_suite.model.variation import Variation
from compile_suite.scripts.layout import indented, within

_FACTS = {
    Kind.ALIAS: "{0}.untyped_storage() is {1}.untyped_storage()",
    Kind.ATTACHED: "{0}.grad_fn is not None",
    Kind.COALESCED: "{0}.is_coalesced()",
    Kind.COLLECTIVE: "collectives()",
    Kind.PLACEMENT: "({0}.placements, {0}.device_mesh.mesh.tolist())",
    Kind.GRADIENT: "type({0}).__name__",
    Kind.IDENTITY: "{0} is {1}",
    Kind.OFFSET: "{0}.data_ptr() - {1}.data_ptr()",
    Kind.SIGNED_ZERO: "({0}.signbit() & ({0} == 0)).tolist()",
    Kind.STRIDE: "{0}.stride()",
    **{kind: f"{{0}}.{kind}" for kind in (Kind.DTYPE, Kind.SHAPE, Kind.DEVICE, Kind.LAYOUT, Kind.REQUIRES_GRAD)},
}
_EAGER_RAISES = (Kind.SWALLOWED_ERROR, Kind.ERROR_TYPE, Kind.COMPILER_FAILURE)
_RETURNS = '"returns"'
Numbered = list[tuple[int, list[str]]]  # statements, each for the call or the observation of that number


@dataclass(frozen=True)
class Focus:
    """A program reaches it in one of three ways: by calls that are written out, in a loop, or through a driver.

    The statements may use ``fn``, ``args``, ``kwargs`` and ``out``, as the paths of a difference do.
    """

    difference: Difference | None  # none for a crash or a hang, where the script runs the whole program
    origin: Origin
    variation: Variation
    device: str
    inputs: Sequence[str] | None = None  # of a listing, whose values are plain tensors
    is_driven: bool = False
    has_own_backward: bool = False  # whether the program makes its backward passes through ``differentiate``

    @property
    def point(self) -> Point:
        return self.difference.point if self.difference else END

    @property
    def comparison(self) -> str:
        """The script's last statement."""
        if not (self.difference and self._is_of_numbers):
            return "assert compiled == eager"
        # Half of the difference that was seen: rounding stays below it, and the fault does not.
        gap = self.difference.gap
        tolerance = "rtol=0, atol=1e30" if gap is None else f"rtol=0, atol={gap / 2:.2g}"
        tolerance = "rtol=0.05, atol=0" if self.difference.kind is Kind.SMALL_VALUE else tolerance
        return f"torch.testing.assert_close(compiled, eager, {tolerance}, equal_nan=True)"

    @property
    def left_out(self) -> list[Point]:
        return [point_labelled(label) for label in self.origin.dropped if label != ALL_EXTRAS]

    def written_out(self, number: int, call: str, blocks: tuple[str, ...], raises: str, backward: bool) -> list[str]:
        """One call of a listing. ``raises`` is the class that eager raises there, if it does."""
        lines = [*within([((*dict.fromkeys([*blocks, *self._blocks]),), f"out = {call}")])]
        lines += [] if raises else self._backward(number, backward)
        if number == self.point.call and self._kind in _EAGER_RAISES:
            lines = _guarded(lines, self._on_error)
        elif raises:
            lines = ["try:", *indented(lines), f"except {raises}:", "    pass"]
        return lines + [line for at, looks in self._looks(lambda it: it.call) if at == number for line in looks]

    def in_a_loop(self, call: str, block: str = "", backward: bool = True) -> list[str]:
        """Any call, whose ``number`` is known only when the script runs."""
        last, blocks = self.point.call, (*filter(None, [block]), *self._blocks)
        numbers = sorted(point_labelled(label).call for label in self.origin.outputs)
        lines = [*within([(blocks, f"out = {call}")])]
        lines += _when([(number, self._backward(number, backward)) for number in numbers if number <= (last or number)])
        lines += [f"wait_for(torch.device({self.device!r}))"] * (self.device != "cpu")
        otherwise = "raise" if self.is_driven else "continue"  # eager raised there too, or it would be the focus
        handler = [*_when([(last, self._on_error)] * bool(last)), otherwise]
        if last == 1 or (last and self._on_error == [otherwise]):
            handler = self._on_error
        lines = lines if handler == ["raise"] else _guarded(lines, handler)
        lines += _when(self._looks(lambda it: it.call))
        return ["roots = reachable(fn, args, kwargs)"] * any("roots()" in line for line in lines) + lines

    def through_driver(self, program: str, is_scenario: bool = False) -> tuple[str, list[str]]:
        """The class of a driver that ends the program at the focus, and the body of ``run`` around this call."""
        driven = replace(self, is_driven=True)
        observing = ["number = self.observations = self.observations + 1"]
        observing += _when(driven._looks(lambda it: it.observation))
        in_call = replace(driven, difference=None) if self._is_in_own_backward else driven
        members = [*self._members_for_left_out(), *in_call._call_method(backward=not is_scenario)]
        members += driven._differentiate_method() if self._is_in_own_backward else []
        members += ["", "def observe(self, *values, **named):", *indented(observing)]
        at_the_end = [line for _, looks in driven._looks(lambda it: it == END) for line in looks]
        run = ["seed_everything()", f"driver = Focused(compiler, {self.device!r})"]
        run += ["try:", *indented([f"returned = {program}", *at_the_end]), "except Seen as seen:"]
        run += indented([*["if seen.__cause__:", "    raise seen.__cause__"] * self._is_error, "return seen.args[0]"])
        if self.point == END and self._kind in _EAGER_RAISES:
            run += ["except Exception as error:", "    return ending(error)"]
        heading = f"class Focused({'ScriptRun' if is_scenario else 'ScriptDriver'}):"
        return "\n".join([heading, *indented(members)]), [*run, *self.after_all_calls]

    @property
    def after_all_calls(self) -> list[str]:
        if self.difference and self.point == END:
            return []
        return ['return "ends before that"' if self.difference else f"return {_RETURNS}"]

    def _members_for_left_out(self) -> list[str]:
        members = {
            "left_out": tuple(point.call for point in self.left_out if not point.backward),
            "without_backward": tuple(point.call for point in self.left_out if point.backward is Backward.PLAIN),
        }
        lines = [f"{name} = {value}" for name, value in members.items() if value]
        return lines + ["makes_extras = False"] * (ALL_EXTRAS in self.origin.dropped)

    def _call_method(self, backward: bool) -> list[str]:
        lines = self.in_a_loop("self.result_of(call)", backward=backward)
        names = ["fn, _, args, kwargs = call[:4]"]
        names *= any(re.search(r"\b(fn|args|kwargs)\b", line) for line in lines)
        body = ["number = self.calls = self.calls + 1", *names, *lines, "return out"]
        return ["def call(self, call, more=dict):", *indented(body)]

    def _differentiate_method(self) -> list[str]:
        body = [f"if (self.calls, number) != {(self.point.call, int(self.point.output or 1))}:"]
        body += ["    return super().differentiate(number, backward)"]
        body += [*_guarded(["gradients = backward()"], self._on_error), self._leave(self._answer)]
        return ["", "def differentiate(self, number, backward):", *indented(body)]

    @property
    def _is_in_own_backward(self) -> bool:
        return self.has_own_backward and self.point.backward in (Backward.PLAIN, Backward.AGAIN)

    @property
    def _kind(self) -> Kind | None:
        return self.difference.kind if self.difference else None

    @property
    def _is_error(self) -> bool:
        return self._kind in (Kind.ERROR, Kind.BACKWARD_ERROR)

    @property
    def _is_of_numbers(self) -> bool:
        return bool(self.difference and self.difference.elements) and self._kind in (*NUMBERS, Kind.SMALL_VALUE)

    @property
    def _blocks(self) -> list[str]:
        seed, name = self.origin.draw_seed, self.variation.without_gradients
        apart = [f"drawing_apart(torch.device({self.device!r}), {seed})"] * (seed is not None and self.inputs is None)
        return apart + [f"torch.{name}()"] * bool(name)

    @property
    def _on_error(self) -> list[str]:
        """What to do about an error of the call that is the focus."""
        if self._kind in _EAGER_RAISES:
            return [self._leave("ending(error)")]
        if self.difference and self.difference.path.lstrip("(").startswith("torch."):  # a switch, which may stay set
            return [self._leave(self._answer)]
        return ["raise Seen from error" if self.is_driven and self._is_error else "raise"]

    def _leave(self, answer: str) -> str:
        return f"raise Seen({answer})" if self.is_driven else f"return {answer}"

    def _looks(self, number_of: Callable[[Point], int]) -> Numbered:
        """The statements for those points of the difference that have such a number."""
        if not self.difference:
            return []
        looks = [(it.point, f"{self._other} = {self._value(it.path, it.point)}") for it in self.difference.related[-1:]]
        looks.append((self.point, self._leave(self._answer)))
        return [(number_of(point), [line]) for point, line in looks if number_of(point)]

    @property
    def _other(self) -> str:
        return "Seen.other" if self.is_driven else "other"

    @property
    def _answer(self) -> str:
        if not (self.difference and self.difference.path):
            return _RETURNS
        value = self._value(self.difference.path, self.point)
        if self._is_of_numbers:
            return f"numbers_of({value})" if self.inputs is None else value
        return _FACTS.get(self.difference.kind, "outline({0})").format(value, self._other)

    def _value(self, path: str, point: Point) -> str:
        root, rest = re.fullmatch(r"(\w*)(.*)", path, re.DOTALL).groups()  # type: ignore[union-attr]
        if point.observation:
            return path if root == "values" else f"named[{root!r}]{rest}"
        if point.backward and self._is_in_own_backward:
            return f"gradients[{path!r}]"
        if self.inputs is not None:
            return re.sub(r"^args\[(\d+)]", lambda found: (self.inputs or ())[int(found[1])], path)
        if root in ("captured", "leaves"):
            return f"{'(roots() | more())' if self.is_driven else 'roots()'}[{root!r}]{rest}"
        return f"aside[{root!r}]{rest}" if root == "between" else path

    def _backward(self, number: int, is_made: bool) -> list[str]:
        """``is_made`` says whether the program's calls are followed by a plain backward."""
        paths, is_focus = self.origin.outputs.get(backward_of(number).label), number == self.point.call
        if not paths or (is_focus and not self.point.backward):
            return []
        aside = self.point if is_focus and self.point.is_aside else None
        is_plain = is_made and not (aside or self.has_own_backward) and backward_of(number) not in self.left_out
        if self.inputs is not None:
            return _spelled_backward(paths, aside or backward_of(number), self.inputs) if is_plain or aside else []
        outputs = f"{{{', '.join(f'{path!r}: {self._value(path, END)}' for path in paths)}}}"
        last = f", {(aside.backward.value, aside.output)}" if aside and aside.backward else ""
        lines = [f"aside = differentiate_every_way({outputs}{last})"] * self.variation.every_backward
        lines += [f"backpropagate({outputs})"] * is_plain
        lines += [f"keep_gradients({outputs})"] * (is_plain and self.origin.cuda_graphs and not is_focus)
        return [*within((("as_for_backward()",) * self.is_driven, line) for line in lines)]


def _spelled_backward(paths: list[str], point: Point, inputs: Sequence[str]) -> list[str]:
    """As in standalone/backward.py, in the few lines that plain tensors need."""
    chosen = [point.output] if point.output else paths
    outputs = f"[{', '.join(chosen)}]"
    cotangents = f"[{', '.join(f'cotangent({path}, {path!r})' for path in chosen)}]"
    if point.backward is Backward.CREATE_GRAPH:
        return [
            f"leaves = [it for it in [{', '.join(inputs)}] if getattr(it, 'requires_grad', False)]",
            f"other = torch.autograd.grad({outputs}, leaves, {cotangents}, create_graph=True, allow_unused=True)",
            "other = [it for it in other if it is not None and it.requires_grad]",
            "torch.autograd.backward(other, [it.detach() for it in other])",
        ]
    if point.backward is Backward.BETWEEN:
        return [
            f"other = {{{', '.join(f'{path!r}: {path}' for path in paths if path not in chosen)}}}",
            f"between = torch.autograd.grad({outputs}, [*other.values()], {cotangents}, allow_unused=True)",
            "between = dict(zip(other, between))",
        ]
    statement = f"torch.autograd.backward({outputs}, {cotangents}{', retain_graph=True' * point.is_aside})"
    return [statement] * (2 if point.backward is Backward.TWICE else 1)


def _guarded(lines: Iterable[str], on_error: Iterable[str]) -> list[str]:
    return ["try:", *indented(lines), "except Exception as error:", *indented(on_error)]


def _when(numbered: Numbered) -> list[str]:
    """Equal statements share one condition."""
    of_each: dict[int, list[str]] = {}
    for number, lines in numbered:
        of_each.setdefault(number, []).extend(lines)
    numbers_of: dict[tuple[str, ...], list[int]] = {}
    for number, lines in of_each.items():
        numbers_of.setdefault(tuple(lines), []).append(number)
    return [
        line
        for lines, numbers in numbers_of.items()
        if lines
        for line in (f"if number in {numbers}:" if numbers[1:] else f"if number == {numbers[0]}:", *indented(lines))
    ]
