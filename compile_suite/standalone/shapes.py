"""The inputs that one exported program is to serve: their form, and the sizes that were declared for them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.export import dynamic_shapes as declaring
from torch.utils._pytree import keystr, tree_flatten_with_path, tree_map_with_path

from compile_suite.standalone.run import Arguments

Dimensions = dict[tuple[str, int], Any]  # a Dim, by the path of a tensor and one of its axes

LITERALS = (type(None), bool, int, float, str)  # what export takes besides tensors


def leaves_by_path(arguments: Arguments) -> dict[str, Any]:
    """The order of a dict's keys has no part in a path."""
    return {keystr(path): leaf for path, leaf in tree_flatten_with_path(arguments)[0]}


def with_leaves(arguments: Arguments, new: Callable[[str, Any], Any]) -> Arguments:
    return tree_map_with_path(lambda path, leaf: new(keystr(path), leaf), arguments)


def is_plain_tensor(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.layout == torch.strided and not value.is_nested


def has_form_of(arguments: Arguments, example: Arguments) -> bool:
    """Whether the two differ only in the sizes and values of their tensors."""
    given, known = leaves_by_path(arguments), leaves_by_path(example)
    return given.keys() == known.keys() and all(_is_like(given[path], known[path]) for path in known)


def _is_like(value: Any, example: Any) -> bool:
    if type(value) is not type(example) or not is_plain_tensor(example) or isinstance(example, torch.nn.Buffer):
        is_literal = type(value) is type(example) and isinstance(example, LITERALS)
        return value is example or (is_literal and repr(value) == repr(example)) or _is_sparse_like(value, example)
    if not is_plain_tensor(value) or any(
        getattr(value, it) != getattr(example, it) for it in ("dtype", "device", "ndim")
    ):
        return False
    is_dense_alike = all(it.permute(example.dim_order()).is_contiguous() for it in (value, example))
    return is_dense_alike or (value.shape, value.stride()) == (example.shape, example.stride())


def _is_sparse_like(value: Any, example: Any) -> bool:
    if not all(
        isinstance(it, torch.Tensor) and it.layout != torch.strided and not it.is_nested for it in (value, example)
    ):
        return False
    return all(getattr(value, name) == getattr(example, name) for name in ("dtype", "device", "layout", "shape"))


def differing_axes(arguments: Arguments, example: Arguments) -> Iterator[tuple[str, int]]:
    """Of two calls that have one form."""
    given = leaves_by_path(arguments)
    for path, known in leaves_by_path(example).items():
        if is_plain_tensor(known):
            yield from ((path, axis) for axis, size in enumerate(known.shape) if given[path].shape[axis] != size)


def inferred_dimensions(calls: Sequence[Arguments], example: Arguments) -> Dimensions:
    alike = (call for call in calls if has_form_of(call, example))
    return {place: torch.export.Dim.DYNAMIC for call in alike for place in differing_axes(call, example)}


def declared_dimensions(function: Any, example: Arguments, dynamic_shapes: Any) -> Dimensions:
    """Torch itself pairs the declaration with the inputs, and raises if it does not fit them."""
    if hasattr(dynamic_shapes, "dynamic_shapes"):  # such as a ShapesCollection
        dynamic_shapes = dynamic_shapes.dynamic_shapes(function, *example)
    if not isinstance(dynamic_shapes, (dict, tuple, list, type(None))):
        raise TypeError(f"it is a {type(dynamic_shapes).__name__}, and no dict, tuple or list")
    if not dynamic_shapes:
        return {}
    args, kwargs = apart = with_leaves(example, lambda _, it: it.detach() if isinstance(it, torch.Tensor) else it)
    paths = {id(leaf): path for path, leaf in leaves_by_path(apart).items() if isinstance(leaf, torch.Tensor)}
    signature = inspect.signature(function.forward if isinstance(function, torch.nn.Module) else function)
    named: Any = signature.bind(*args, **kwargs).arguments
    found: Dimensions = {}

    def note(_: Any, leaf: Any, shape: Any) -> None:
        for axis, dim in (
            (shape.items() if isinstance(shape, dict) else enumerate(shape or ())) if id(leaf) in paths else ()
        ):
            if dim is not None and not isinstance(dim, int) and dim != torch.export.Dim.STATIC:
                found[paths[id(leaf)], range(leaf.ndim)[axis]] = dim

    declaring._check_dynamic_shapes(named, dynamic_shapes)
    inputs = named if isinstance(dynamic_shapes, dict) else type(dynamic_shapes)(named.values())
    declaring._tree_map_with_path(note, inputs, dynamic_shapes, tree_name="inputs")
    return found


def is_hint(dim: Any) -> bool:
    """Such as ``Dim.AUTO``, whose range and relations torch works out for itself."""
    return isinstance(dim, declaring._DimHint)


def linear_form(dim: Any) -> tuple[Any, int, int]:
    """A dimension such as ``3 * batch + 1`` as its root, its factor and its offset."""
    return (dim.root, dim.fn(1) - dim.fn(0), dim.fn(0)) if hasattr(dim, "root") else (dim, 1, 0)


def bounds_of(root: Any) -> tuple[int, int | None]:
    return root.min or 0, root.max if isinstance(root.max, int) else None


def is_within(dimensions: Dimensions, arguments: Arguments, example: Arguments) -> bool:
    """Whether a call of the example's form has sizes that the declaration allows."""
    given, values = leaves_by_path(arguments), dict[str, int]()
    for (path, axis), dim in dimensions.items():
        root, factor, offset = linear_form(dim)
        (value, rest), (least, most) = divmod(given[path].shape[axis] - offset, factor), bounds_of(root)
        if rest or value < least or (most is not None and value > most):
            return False
        if not is_hint(root) and values.setdefault(root.__name__, value) != value:
            return False
    return all(place in dimensions for place in differing_axes(arguments, example))


def is_left_open(dimensions: Dimensions, arguments: Arguments, example: Arguments) -> bool:
    """Whether a call departs from the example in a direction for which a hint promises nothing."""
    given, known = leaves_by_path(arguments), leaves_by_path(example)

    def is_open(path: str, axis: int) -> bool:
        if not is_hint(dim := dimensions[path, axis]):
            return False
        bound = dim.max if given[path].shape[axis] > known[path].shape[axis] else dim.min
        return bound is None or dim.type is torch.export.Dim.AUTO.type

    return any(is_open(*place) for place in differing_axes(arguments, example))


def as_declaration(module: torch.nn.Module, example: Arguments, dimensions: Dimensions) -> Any:
    """The inverse of ``declared_dimensions``."""
    shapes, leaves = dict[int, dict[int, Any]](), leaves_by_path(example)
    for (path, axis), dim in dimensions.items():
        shapes.setdefault(id(leaves[path]), {})[axis] = dim
    collection = torch.export.ShapesCollection()
    for leaf in leaves.values():
        if id(leaf) in shapes:
            collection[leaf] = shapes.pop(id(leaf))
    return collection.dynamic_shapes(module, *example) if dimensions else None
