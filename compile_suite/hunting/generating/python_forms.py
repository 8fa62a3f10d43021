"""What Dynamo must follow: changes to containers, the constructs around them, and arithmetic on Python's numbers."""

from __future__ import annotations

import textwrap
from typing import NamedTuple

from compile_suite.hunting.generating.forms import Form, forms
from compile_suite.hunting.generating.tensor_forms import DOUBLED


class Container(NamedTuple):
    """In its forms, ``s`` is the container. The first change and the first reading are the plain ones."""

    name: str
    sources: tuple[str, ...]  # one for each call, so that a missing guard shows
    changes: list[Form]
    readings: list[Form]


def _container(name: str, sources: list[str], changes: list[str], readings: list[str]) -> Container:
    store, read = Form("store", changes[0], assigns=False), Form("read", readings[0])
    changed = [Form(f"{name} change", code, (store,), assigns=False) for code in changes[1:]]
    seen = [Form(f"{name} reading", code, (read,)) for code in readings[1:]]
    return Container(name, (*sources,), [store, *changed], [read, *seen])


_SEQUENCE_CHANGES = [
    *("{s}.append({n})", "{s}.extend([{n}, 7])", "{s}.extend([*{s}])", "{s}.insert({n}, 9)", "{s}.pop()"),
    *("{s}.reverse()", "{s}.remove({s}[-1])", "{s}[{n}] += 1", "del {s}[{n}]", "{s}[0], {s}[-1] = {s}[-1], {s}[0]"),
    *("{s}.__iadd__([{n}])", "{s}.__imul__(2)", "{s}.append({x}.size(0))"),
]
_SEQUENCE_READINGS = [
    *(
        "[*{s}]",
        "{x} * (len({s}) + 2)",
        "{x} + {s}[{n}]",
        "{s}.pop()",
        "{s}.index({s}[-1])",
        "{s}.count({n})",
        "{n} in {s}",
    ),
    *("sorted({s}, key=abs, reverse=True)", "[*enumerate(reversed({s}), {n})]", "max({s}, key=lambda it: it % 2)"),
    *("[*zip({s}, range(2))]", "sum({s}, {k})", "next(filter(None, {s}), None)", "[it for it in {s} if it > {n}]"),
    *("functools.reduce(lambda a, b: a * 2 - b, {s})", "{s} == {s}.copy()", "[*map(divmod, {s}, [2, -3])]"),
]
_MAPPING_CHANGES = [
    *("{s}['n'] = {n}", "{s}['t'] = {x} + 1", "{s}.pop('a', None)", "{s}.setdefault('d', {n})", "{s}.popitem()"),
    *("{s}.update(b={n}, e=5)", "{s}['a'] = {s}.pop('a', 0) + 1", "del {s}['b']", "{s}.clear()", "{s}[True] = 4"),
    *("{s}.__ior__({{'a': {n}}})", "{s}[1.0] = {n}", "{s}.update([('z', 1), ('a', 2)])"),
]
_MAPPING_READINGS = [
    *("[*{s}.items()]", "{x} * (len({s}) + 2)", "{x} + {s}.get('a', 7)", "next(iter({s}), None)", "[*reversed({s})]"),
    *("{s}.pop('b', {n})", "'c' in {s}", "[*({s} | {{'a': 0}})]", "[*{s}.values()]", "{s}.keys() == {{'a', 'b'}}"),
    *("[*{s}.copy().items()]", "{x} + {s}['c']", "{s}.popitem()"),
]
_PAIRS = ["a=1, b=2", "b=5, a=1", "a=3, b=2, c=4"]
_LISTS = ["[3, -1, 2]", "[3, 5, 2]", "[4, -1, 2, 2]"]

CONTAINERS = [
    _container(
        "list",
        _LISTS,
        [*_SEQUENCE_CHANGES, "{s}.sort(key=abs)", "{s}[1:] = [{n}]", "del {s}[::2]", "{s}[::-1] = [*{s}]"],
        [*_SEQUENCE_READINGS, "{s}[{n}::-1]", "{s} < [3, {n}]", "{s} * {n}"],
    ),
    _container(
        "deque",
        [f"collections.deque({items}, maxlen={most})" for items, most in zip(_LISTS, (4, 3, 5), strict=True)],
        [*_SEQUENCE_CHANGES, "{s}.appendleft({n})", "{s}.rotate({n})", "{s}.extendleft([{n}, 8])", "{s}.popleft()"],
        [*_SEQUENCE_READINGS, "{s}.maxlen"],
    ),
    _container("dict", [f"dict({pairs})" for pairs in _PAIRS], _MAPPING_CHANGES, _MAPPING_READINGS),
    _container(
        "OrderedDict",
        [f"collections.OrderedDict({pairs})" for pairs in _PAIRS],
        [*_MAPPING_CHANGES, "{s}.move_to_end('a')", "{s}.move_to_end('b', last=False)", "{s}.popitem(last=False)"],
        [*_MAPPING_READINGS, "{s} == collections.OrderedDict(b=2, a=1)"],
    ),
    _container(
        "defaultdict",
        [f"collections.defaultdict(int, {pairs})" for pairs in _PAIRS],
        [*_MAPPING_CHANGES, "{s}['m'] += {n}", "{s}['q']"],
        [*_MAPPING_READINGS, "{s}['r']"],
    ),
    _container(
        "Counter",
        [f"collections.Counter({pairs})" for pairs in _PAIRS],
        [*_MAPPING_CHANGES[:1], *_MAPPING_CHANGES[2:], "{s}['m'] += {n}", "{s}.subtract('ab')"],
        [*_MAPPING_READINGS, "{s}.most_common(1)", "{s}.total()"],
    ),
    _container(
        "set",
        [f"set({items})" for items in _LISTS],
        [
            *("{s}.add({n})", "{s}.discard({n})", "{s}.update([{n}, 6])", "{s}.symmetric_difference_update([2, 9])"),
            *("{s}.intersection_update([2, 3])", "{s}.__isub__({{3}})", "{s}.clear()", "{s}.add(2.0)"),
        ],
        ["sorted({s})", "{x} * (len({s}) + 2)", "{n} in {s}", "{s} <= {{2, 3, -1}}", "sorted({s} ^ {{2, 7}})"],
    ),
    _container(
        "object",
        [f"types.SimpleNamespace({pairs})" for pairs in _PAIRS],
        [
            *("{s}.n = {n}", "{s}.a += {n}", "{s}.t = {x} * 2", "del {s}.b", "{s}.__dict__['a'] = {n}"),
            *("vars({s}).update(c={n})", "{s}.a, {s}.b = {s}.b, {s}.a", "{s}.__dict__.pop('a', None)"),
        ],
        ["{x} + {s}.a", "getattr({s}, 'c', {n})", "hasattr({s}, 'b')", "[*vars({s})]", "len({s}.__dict__)"],
    ),
    _container(
        "shared list",
        ["[[1], [1]]", "[[1]] * 2", "[[2], [1]]"],
        ["{s}[0].append({n})", "{s}[1] += [{n}]", "{s}[0] = {s}[1]", "{s}[1][0] += 1", "{s}.append({s}[0])"],
        ["[*map(len, {s})]", "{s}[0] is {s}[1]", "{x} * (len({s}[1]) + 2)", "sum({s}, [])"],
    ),
]

# Each runs the statement that stands for "...".
_CARRIERS = {
    "for": "for @_i in range({n} % 3 + 1):\n    if @_i == 1:\n        continue\n    ...",
    "for else": "for @_i in range(2):\n    if @_i == {n}:\n        break\nelse:\n    ...",
    "while": "@_i = 2\nwhile @_i:\n    @_i -= 1\n    ...",
    "if on a number": "if {n} > 0:\n    ...",
    "if on a size": "if {x}.numel() % 2:\n    ...",
    "if on a tensor": "if {x}.flatten()[0] != 7:\n    ...",
    "closure": "def @_f():\n    ...\n@_f()\n@_f()",
    "nonlocal": "@_i = 0\ndef @_f():\n    nonlocal @_i\n    @_i += 1\n@_f()\nif @_i:\n    ...",
    "recursion": "def @_f(depth):\n    if depth:\n        @_f(depth - 1)\n        ...\n@_f(2)",
    "comprehension": "def @_f():\n    ...\n[@_f() for _ in range(2)]",
    "lazy map": "def @_f(_):\n    ...\nnext(map(@_f, range(3)))",
    "short circuit": "def @_f():\n    ...\n    return True\nany(@_f() for _ in range(3))",
    "sort key": "def @_f(it):\n    ...\n    return it\nsorted([2, 1], key=@_f)",
    "generator": "def @_f():\n    yield 1\n    ...\n    yield 2\n[*zip(range({n} % 3), @_f())]",
    "closed generator": (
        "def @_f():\n    try:\n        yield 1\n    finally:\n        ...\n@_g = @_f()\nnext(@_g)\n@_g.close()"
    ),
    "except": "try:\n    [0][{n}]\nexcept IndexError:\n    ...",
    "raise": "try:\n    ...\n    raise ValueError\nexcept (KeyError, ValueError):\n    pass",
    "finally": "def @_f():\n    try:\n        return 1\n    finally:\n        ...\n@_f()",
    "raise in a call": "def @_f():\n    ...\n    raise KeyError\ntry:\n    @_f()\nexcept LookupError:\n    pass",
    "suppress": "with contextlib.suppress(ZeroDivisionError):\n    ...\n    1 // {n}",
    "context manager": "def @_f():\n    yield\n    ...\nwith contextlib.contextmanager(@_f)():\n    pass",
    "graph break": "def @_f():\n    ...\n    torch._dynamo.graph_break()\n@_f()",
}


def carried(change: Form, carrier: str) -> Form:
    """The change inside a construct. Without the construct, or with a plainer change, it is plainer."""
    lines = _CARRIERS[carrier].split("\n")
    indents = {line: line.removesuffix("...") for line in lines if line.strip() == "..."}
    code = "\n".join(textwrap.indent(change.code, indents[line]) if line in indents else line for line in lines)
    plainer = (*change.plainer, change, *(carried(it, carrier) for it in change.plainer))
    return Form(f"{change.label}, {carrier}", code, plainer, assigns=False)


CARRIERS = [*_CARRIERS]

# Here ``a`` and ``b`` are numbers, which Dynamo makes symbolic once they have changed.
NUMBERS = forms(
    {
        "number arithmetic": "{a} + {b} || {a} * {b} || {a} - {b} || -{a} || abs({a})",
        "number div": "{a} / {b}",
        "number floor_divide": "{a} // {b} || -({a} // {b})",
        "number remainder": "{a} % {b} || divmod({a}, {b})[1]",
        "number pow": "{a} ** {b} || {a} ** 2",
        "number bits": "{a} & {b} || {a} ^ {b} || {a} >> 1 || {a} << 2",
        "number comparison": "{a} > {b} || {a} == {b} || not {a}",
        "number max": "max({a}, {b}) || min({a}, {b})",
        "number round": "round({a}) || round({a} / 2) || round({a}, 1)",
        "number cast": "int({a}) || float({a}) || bool({a})",
        "number floor": "math.floor({a} / 2) || math.ceil({a} / {b}) || math.trunc({a} / 2)",
        "number math": "math.sqrt(abs({a})) || math.log2(abs({a}) + 1)",
        "number copysign": "math.copysign({a}, {b})",
        "number fmod": "math.fmod({a}, {b})",
        "number choice": "{a} if {a} > {b} else {b} || {a} or {b}",
    },
    [Form("add", "{a} + 1")],
)

_SCALED = Form("mul", "{x} * {a}")
USES_OF_A_NUMBER = forms(
    {
        "mul": "{x} * {a}",
        "add": "{x} + {a}",
        "div": "{x} / {a}",
        "floor_divide": "{x} // {a}",
        "remainder": "{x} % {a}",
        "pow": "{x} ** {a} || {a} ** {x}",
        "lt": "{x} < {a}",
        "clamp": "{x}.clamp(max={a})",
        "where": "torch.where({mask}, {x}, {a})",
        "masked_fill": "{x}.masked_fill({mask}, {a})",
        "full": "torch.full((2,), {a}, device='cpu') || torch.full_like({x}, {a})",
        "tensor": "torch.tensor({a}, device='cpu') || torch.tensor([{a}, 1], device='cpu')",
        "arange": "torch.arange({a}, 9, device='cpu') || torch.arange(-3, 9, {a}, device='cpu')",
        "slice by a number": "{x}[{a}:] || {x}[..., :{a}] || {x}[::{a}]",
        "roll": "{x}.roll({a}, {d})",
        "pad": "torch.nn.functional.pad({x}, ({a}, 1)) || torch.nn.functional.pad({x}, (1, 1), value={a})",
        "tril": "{x}.tril({a})",
    },
    [DOUBLED, _SCALED],
)
