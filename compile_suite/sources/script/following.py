"""Follows the script's own backward passes through one call, with hooks that change nothing in them."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch
from torch._dynamo.eval_frame import skip_code

from compile_suite.eager.tensors import can_backpropagate, is_attached, unobserved
from compile_suite.standalone.copies import Packed
from compile_suite.standalone.overlay import never_compiled
from compile_suite.standalone.reach import leaves_behind
from compile_suite.standalone.script import Pass, gradient_path

Edge = tuple[Any, int]  # a node of autograd's graph, and which of its inputs
Slot = tuple[int, int]  # the same, with the node by its number here

_BYPASS = "a gradient, which is not compared, goes by a tensor that is no result or input, such as a view's base"
_REENTRANT = "a reentrant checkpoint keeps its gradients from the backward around it"
_TANGLED = "a backward goes through gradients that cannot be told apart"


class Recipient(Protocol):
    is_open: bool

    def pack(self, cotangent: torch.Tensor) -> Packed: ...

    def gradients(self, gradients: dict[str, Any], attached: list[str]) -> None:
        """Those of the next pass, before it has ended."""

    def passed(self, one: Pass, error: BaseException | None = None) -> None: ...

    def needs_stand_in(self, why: str) -> None: ...

    def missed_a_backward(self) -> None: ...

    def failed(self, error: Exception) -> None: ...


@dataclass(eq=False)
class _Going:
    """A backward that has reached the call."""

    followed: Followed
    seen: Pass
    inner: dict[Slot, torch.Tensor] = field(default_factory=dict)  # what the call's nodes have sent each other
    sums: dict[str, torch.Tensor] = field(default_factory=dict)
    parts: dict[str, list[Edge]] = field(default_factory=dict)  # of each sum, if the backward creates a graph
    entered: set[Edge] = field(default_factory=set)  # likewise, where its cotangents came from
    zeros: list[str] | None = None  # the inputs that got only zeros; it is set when the sums are complete
    begun: int = 0  # nodes
    ended: int = 0
    is_tangled: bool = False


_going: list[_Going] = []


def watch_backward(on_start: Callable[[], object]) -> None:
    """No hook hears of an error, so the function that starts autograd's engine gets a wrapper."""
    run = torch.autograd._engine_run_backward

    @never_compiled
    def begin() -> int:
        on_start()
        return len(_going)

    @never_compiled
    def give_up(earlier: int, error: BaseException) -> None:
        for going in _going[earlier:]:
            going.followed.end(going, error)

    def run_backward(*args: Any, **kwargs: Any) -> Any:
        earlier = begin()
        try:
            return run(*args, **kwargs)
        except BaseException as error:
            give_up(earlier, error)
            raise

    skip_code(run_backward.__code__)
    torch.autograd._engine_run_backward = run_backward


class Followed:
    """It is made before the call. Only the hooks hold it, so it goes when no backward can come any more.

    The call's nodes are those between its results and its inputs. What arrives at one, less what the others sent it, is
    the cotangent of a result. What they send to an input is this call's share of that input's gradient, whatever else
    the loss depends on. A backward that creates a graph adds nodes, and makes the gradients further results.
    """

    def __init__(self, tensors: dict[str, torch.Tensor], recipient: Recipient) -> None:
        self._recipient, self._key, self._first = recipient, object(), torch.autograd._get_sequence_nr()
        inputs = {path: tensor for path, tensor in tensors.items() if can_backpropagate(tensor)}
        self._leaves = {id(tensor): path for path, tensor in inputs.items() if tensor.is_leaf}
        self._edges = {_edge(tensor): path for path, tensor in inputs.items() if not tensor.is_leaf}
        self._inputs: dict[str, Any] = {path: it if it.is_leaf else it.grad_fn for path, it in inputs.items()}
        self._bases = {id(tensor._base) for tensor in inputs.values()}
        self._caches_casts = torch._C._is_any_autocast_enabled()
        self._results: dict[Slot, str] = {}  # with no path, it gets the same cotangent as one that has
        self._hooked: list[str] = []
        self._nodes = self._passes = 0
        self._by_task: dict[int, _Going] = {}

    def follow(self, tensors: dict[str, torch.Tensor]) -> bool:
        """Given all that there is to see after the call. It says whether a backward can come."""
        results = {_edge(tensor): path for path, tensor in reversed(tensors.items()) if is_attached(tensor)}
        results = {edge: path for edge, path in results.items() if self._is_own(edge)}
        self._hooked = [path for path in results.values() if tensors[path]._backward_hooks]
        used = self._cover(results, self._is_own)
        # An input that the call only holds may be the last call's result. To keep its node would keep every graph.
        self._inputs |= {path: None for path in self._edges.values() if path not in used}
        self._edges = {edge: path for edge, path in self._edges.items() if path in used}
        return bool(results)

    def _is_own(self, edge: Edge) -> bool:
        return self._is_inner(edge) and edge[0]._sequence_nr() >= self._first

    def _is_inner(self, edge: Edge) -> bool:
        return edge[0] is not None and edge not in self._edges and self._leaf_at(edge[0]) is None

    def _leaf_at(self, node: Any) -> torch.Tensor | None:
        """Autocast casts a weight once for all calls in its block, so that cast counts as the weight."""
        if self._caches_casts and node.name() == "ToCopyBackward0":
            node = node.next_functions[0][0]
        return getattr(node, "variable", None) if type(node).__name__ == "AccumulateGrad" else None

    def _cover(self, results: dict[Edge, str], is_own: Callable[[Edge], bool]) -> set[object]:
        """Hooks the nodes behind these results, and returns all that those send to."""
        new: list[Any] = []
        used: set[object] = set()

        def slot(edge: Edge) -> Slot:
            if self._key not in edge[0].metadata:
                edge[0].metadata[self._key], self._nodes = self._nodes, self._nodes + 1
                new.append(edge[0])
            return edge[0].metadata[self._key], edge[1]

        self._results.update({slot(edge): path for edge, path in results.items()})
        for node in new:  # it grows meanwhile
            targets = [slot(edge) if is_own(edge) else self._input_at(edge) for edge in node.next_functions]
            node.register_prehook(functools.partial(self._hook, self._arrive, node.metadata[self._key]))
            node.register_hook(functools.partial(self._hook, self._leave, targets))
            if node.name() == "CheckpointFunctionBackward":
                self._recipient.needs_stand_in(_REENTRANT)
            used.update(targets)
        return used

    def _input_at(self, edge: Edge) -> str | None:
        if edge[0] is None or edge in self._edges:
            return self._edges.get(edge)
        leaf = self._leaf_at(edge[0])
        if id(leaf) in self._leaves:
            return self._leaves[id(leaf)]
        if not self._passes and (leaf is None or id(leaf) in self._bases):
            self._recipient.needs_stand_in(_BYPASS)
        return None

    @never_compiled
    def _hook(self, step: Callable[..., None], *arguments: Any) -> None:
        if not self._recipient.is_open:
            return self._recipient.missed_a_backward()
        with self._guarded():
            going = self._by_task.get(task := torch._C._current_graph_task_id()) or self._begin(task)
            with unobserved():
                step(going, *arguments[:2])

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the script must not get an error of ours
            self._recipient.failed(error)

    def _begin(self, task: int) -> _Going:
        is_whole, retains = (
            torch.autograd._is_checkpoint_valid(),
            torch._C._autograd._get_current_graph_task_keep_graph(),
        )
        inputs = [path for path, place in self._inputs.items() if is_whole or (place is not None and _is_wanted(place))]
        seen = Pass({}, inputs, is_whole, retains, torch.is_grad_enabled(), self._hooked, [], [])
        _going.append(going := self._by_task.setdefault(task, _Going(self, seen)))
        torch.autograd.Variable._execution_engine.queue_callback(functools.partial(self.end, going))
        return going

    def _arrive(self, going: _Going, node: int, gradients: tuple[Any, ...]) -> None:
        for slot, total in (((node, index), it) for index, it in enumerate(gradients) if it is not None):
            inner = going.inner.pop(slot, None)
            if inner is not None and (inner is total or torch.equal(inner.nan_to_num(), total.nan_to_num())):
                continue
            if slot not in self._results:
                self._recipient.needs_stand_in(_BYPASS)
            elif path := self._results[slot]:
                going.seen.cotangents[path] = self._recipient.pack(total if inner is None else total - inner)
                going.entered |= {_edge(total)} if going.seen.creates_graph else set()
                going.is_tangled |= inner is not None
        going.begun += 1

    def _leave(self, going: _Going, targets: list[Slot | str | None], gradients: tuple[Any, ...]) -> None:
        going.ended += 1
        for target, gradient in zip(targets, gradients, strict=True):
            if gradient is None or target is None:
                continue
            if isinstance(target, tuple):
                going.inner[target] = going.inner[target] + gradient if target in going.inner else gradient
                continue
            if going.seen.creates_graph and is_attached(gradient):
                going.parts.setdefault(target, []).append(_edge(gradient))
            if isinstance(leaf := self._inputs[target], torch.Tensor):
                gradient = gradient.to(leaf.device, leaf.dtype)
            going.sums[target] = going.sums[target] + gradient if target in going.sums else gradient
        if going.ended == self._nodes:  # so a thousand calls in one backward do not all hold their gradients
            self._complete(going)

    def _complete(self, going: _Going) -> None:
        gradients = {path: going.sums.get(path) for path in going.seen.inputs}
        going.zeros = [path for path, gradient in gradients.items() if _is_zero(gradient)]
        going.seen.attached.extend(path for path in gradients if path in going.parts)
        going.sums.clear()
        if going.seen.inputs:
            self._passes += 1
            self._recipient.gradients(gradients, going.seen.attached)
            self._extend(going)

    def _extend(self, going: _Going) -> None:
        parts = [(edge, path) for path in going.seen.attached for edge in going.parts[path]]
        parts = [(edge, path) for edge, path in parts if edge not in going.entered and self._is_inner(edge)]
        if parts and (going.is_tangled or len(dict(parts)) < len(parts)):
            return self._recipient.needs_stand_in(_TANGLED)
        firsts = {path: edge for edge, path in reversed(parts)}
        results = {edge: gradient_path(self._passes, path) * (firsts[path] == edge) for edge, path in parts}
        self._cover(results, lambda edge: self._is_inner(edge) and edge not in going.entered)

    @never_compiled
    def end(self, going: _Going, error: BaseException | None = None) -> None:
        _going.remove(going)
        self._by_task = {task: other for task, other in self._by_task.items() if other is not going}
        with self._guarded(), unobserved():
            if going.zeros is None and error:
                if isinstance(error, Exception) and going.begun > going.ended:
                    self._recipient.passed(going.seen, error)
                return
            if going.zeros is None:
                self._complete(going)
            going.seen.zeros.extend(path for path in going.zeros or () if self._has_other_gradients(path))
            if going.seen.inputs:
                self._recipient.passed(going.seen)

    def _has_other_gradients(self, path: str) -> bool:
        """Otherwise an optimizer steps a weight that it would have passed over."""
        place = self._inputs[path]
        leaves = [place] if isinstance(place, torch.Tensor) else leaves_behind(nodes=[place])
        return not any(_is_zero(leaf.grad) for leaf in leaves)


def _edge(tensor: torch.Tensor) -> Edge:
    return tensor.grad_fn, tensor.output_nr


def _is_zero(gradient: torch.Tensor | None) -> bool:
    if gradient is None or gradient.layout != torch.strided or gradient.is_nested:
        return False
    return (
        not (gradient.numel() and gradient[(-1,) * gradient.dim()]) and not gradient.any()
    )  # one element settles most


def _is_wanted(place: Any) -> bool:
    node = torch.autograd.graph.get_gradient_edge(place).node if isinstance(place, torch.Tensor) else place
    try:
        return torch._C._will_engine_execute_node(node)
    except RuntimeError:  # for a leaf whose gradient ``autograd.grad`` returns
        return True
