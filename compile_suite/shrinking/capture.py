"""An adapter that writes down each graph as a listing, with the real inputs of its executions."""

from __future__ import annotations

import ast
import base64
import contextlib
import importlib
import itertools
import pickle
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import cloudpickle
import torch
from torch._guards import detect_fake_mode
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from compile_suite.dynamo.lines import users_lines
from compile_suite.eager.tensors import unobserved
from compile_suite.model.compiler import FOR_EXPORT
from compile_suite.model.mode import Setup
from compile_suite.shrinking import values
from compile_suite.shrinking.listing import Invocation, Listing
from compile_suite.shrinking.places import modules_of
from compile_suite.shrinking.printing import Printer
from compile_suite.shrinking.tracing import Tracing
from compile_suite.shrinking.watches import Reach, Recorded, Traced, Unsupported, Watch
from compile_suite.standalone.compiler import AOT_SETTINGS, INDUCTOR_SETTINGS
from compile_suite.standalone.run import Call, Invalid
from compile_suite.standalone.settings import merged_settings, without_own_compile

_FIRST_KEPT, _LAST_KEPT = 4, 28  # executions of one graph
_CONFIGS = ("torch._dynamo.config", "torch._functorch.config", "torch._inductor.config")
_OURS = {*INDUCTOR_SETTINGS, *AOT_SETTINGS, "fallback_random", "recompile_limit", "accumulated_recompile_limit"}
_SWITCHES = {
    "torch.set_default_dtype": (torch.get_default_dtype, torch.float32),
    "torch.set_float32_matmul_precision": (torch.get_float32_matmul_precision, "highest"),
    "torch.use_deterministic_algorithms": (torch.are_deterministic_algorithms_enabled, False),
}

_hooks: list[Callable[..., None]] = []


def _hook(number: int, *given: Any) -> None:
    """The target of the nodes that record. A graph can hold only a function that has a name."""
    _hooks[number](*given)


class Capturing(Tracing):
    """The graphs run as they are. Subgraphs, as of a checkpoint or an autograd function, are listings of their own."""

    def __init__(self, setup: Setup, watch: Watch) -> None:
        super().__init__(setup)
        self._watch, self._number = watch, 0
        self._modules: dict[int, str] = {}
        self._setup: dict[str, Any] = {}
        self._listings: dict[Listing, int] = {}
        self._executions: dict[int, int] = defaultdict(int)
        self._latest: dict[int, deque[list[Path]]] = defaultdict(deque)
        self._files = (watch.folder / f"{number}.pt" for number in itertools.count())

    def call(self, call: Call) -> tuple[Any, Any]:
        self._number = call.number
        self._modules = {id(module): path for path, module in modules_of(call).items()}
        inner, own = without_own_compile(call.function)
        keywords = own if self._watch.keeps_backend else merged_settings(own, call.keywords)
        keywords = {key: repr(it) for key, it in keywords.items() if key not in ("dynamic", *FOR_EXPORT)}
        keywords = {key: source for key, source in keywords.items() if _is_literal(source)}
        settings = [*_settings()]
        if self._watch.keeps_backend and (own or inner is not call.function):
            keywords.setdefault("backend", "backend" if "backend" in own else "'inductor'")
            settings += _defining_backend(own["backend"]) if keywords["backend"] == "backend" else []
        self._setup = {"keywords": tuple(keywords.items()), "settings": tuple(settings)}
        try:
            with watching_call(self._watch, call):
                return super().call(call)
        except Exception as error:
            if stack := users_lines(
                (it.filename, it.lineno, it.name) for it in getattr(error, "real_stack", None) or ()
            ):
                self._watch.write(Unsupported(call.number, stack[::-1]))
            raise

    def runner_of(self, root: torch.fx.GraphModule) -> Callable[..., Any]:
        for graph in (module for module in root.modules() if isinstance(module, torch.fx.GraphModule)):
            printer = Printer(graph, self._modules)
            listing = replace(printer.listing(), **self._setup)
            if listing not in self._listings:
                self._listings[listing] = len(self._listings)
                self._watch.write(Traced(listing))
            self._instrument(graph, printer, self._listings[listing])
        return root.forward

    def _instrument(self, module: torch.fx.GraphModule, printer: Printer, listing: int) -> None:
        graph = module.graph
        first = [*itertools.takewhile(lambda node: node.op in ("placeholder", "get_attr"), graph.nodes)]
        start = next(node for node in graph.nodes if node not in first)
        placeholders = [node for node in printer.given if node in first]  # at once, since they may share storage
        points = [(start, placeholders), *((it.next, [it]) for it in printer.given if it not in first)]
        for before, nodes in points:
            names = [printer.names[node] for node in nodes]

            def record(*given: Any, names: list[str] = names, begins: bool = nodes is placeholders) -> None:
                named = zip(names, given, strict=True)
                self._record(listing, begins, {k: v.item() if k in printer.floats else v for k, v in named})

            _hooks.append(record)
            with graph.inserting_before(before):
                graph.call_function(_hook, (len(_hooks) - 1, *nodes))
        module.recompile()

    def _record(self, listing: int, begins: bool, given: dict[str, Any]) -> None:
        if detect_fake_mode() or get_proxy_mode():  # a higher-order operator traces its subgraph again
            return
        copier, blocks, file = values.Copier(), tuple(_blocks(given)), next(self._files)
        stored = {name: copier(value) for name, value in given.items() if values.is_storable(value)}
        with contextlib.suppress(RuntimeError, pickle.PicklingError, AttributeError):  # then it is not executed again
            with unobserved():
                torch.save(stored, file)
            self._watch.write(Recorded(listing, begins, Invocation(self._number, (file,), blocks), frozenset(stored)))
        self._executions[listing] += begins
        if self._executions[listing] > _FIRST_KEPT:
            latest = self._latest[listing]
            latest.extend([[]] if begins else [])
            latest[-1].append(file)
            for old in latest.popleft() if len(latest) > _LAST_KEPT else ():
                old.unlink(missing_ok=True)


@contextlib.contextmanager
def watching_call(watch: Watch, call: Call) -> Iterator[None]:
    """Ends the run once it has gone as far as the failure. Errors reach the program as usual."""
    if watch.reach is not Reach.ALL and call.number > watch.call:
        raise Invalid("watched")
    yield
    if watch.reach is Reach.FORWARD and call.number == watch.call:
        raise Invalid("watched")


def _blocks(given: dict[str, Any]) -> Iterator[str]:
    if torch.is_inference_mode_enabled():
        yield "torch.inference_mode()"
    elif not torch.is_grad_enabled():
        yield "torch.no_grad()"
    for device in sorted({"cpu", *(tensor.device.type for tensor in values.tensors_in(given))}):
        if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
            yield f"torch.autocast({device!r}, dtype={torch.get_autocast_dtype(device)})"


def _settings() -> Iterator[str]:
    """What the program has changed in torch, as statements."""
    for config in _CONFIGS:
        module = importlib.import_module(config)
        for line in module.codegen_config().splitlines():
            name, _, value = line.removeprefix(f"{config}.").partition(" = ")
            if name not in _OURS and _is_literal(value) and value != repr(module._config[name].default):
                yield line
    for setter, (getter, default) in _SWITCHES.items():
        try:
            yield from [f"{setter}({getter()!r})"] * (getter() != default)
        except RuntimeError:  # the program has used the newer switches of TF32
            for switch in ("torch.backends.cuda.matmul.fp32_precision", "torch.backends.mkldnn.matmul.fp32_precision"):
                yield f"{switch} = {eval(switch)!r}"


def _defining_backend(backend: Any) -> list[str]:
    """It may be a function of the script itself, which cannot be imported without running that."""
    copy = base64.b64encode(cloudpickle.dumps(backend))
    return ["import base64, pickle, sys", 'sys.path.append(".")', f"backend = pickle.loads(base64.b64decode({copy!r}))"]


def _is_literal(source: str) -> bool:
    try:
        ast.literal_eval(source)
    except (SyntaxError, ValueError):
        return False
    return True
