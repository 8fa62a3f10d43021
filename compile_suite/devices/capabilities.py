"""What a device can do. Scenarios ask for these, never for a device's name."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable

import torch
from torch._dynamo.device_interface import get_interface_for_device
from torch.utils._foreach_utils import _get_foreach_kernels_supported_devices

from compile_suite.devices.machine import free_memory_gib
from compile_suite.model import Refusal
from compile_suite.model.errors import unknown
from compile_suite.standalone.accelerators import as_current

Probe = Callable[[torch.device], bool]


def _has_kernel(operator: str, prefix: str = "") -> Probe:
    def probe(device: torch.device) -> bool:
        key = prefix + str(torch._C._dispatch_key_for_device(device.type))
        return torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{operator}", key)

    return probe


def _has_fused(optimizer: str) -> Probe:
    """A device can have the kernel while the optimizer still refuses it, as CUDA has for Adagrad in torch 2.11."""

    def probe(device: torch.device) -> bool:
        if not _has_kernel(f"_fused_{optimizer}_")(device):
            return False
        weight = torch.zeros(1, device=device)
        weight.grad = torch.zeros_like(weight)
        (kind,) = [kind for name, kind in vars(torch.optim).items() if name.lower() == optimizer and name[0].isupper()]
        try:
            kind([weight], fused=True).step()
        except Exception as error:  # any other error is for the scenario to show
            return "`fused=True` requires" not in str(error)
        return True

    return probe


def _has_dtype(dtype: torch.dtype) -> Probe:
    def probe(device: torch.device) -> bool:
        try:
            torch.empty(1, dtype=dtype, device=device)
        except (TypeError, RuntimeError):
            return False
        return dtype != torch.bfloat16 or _has_native_bfloat16(device)

    return probe


def _has_native_bfloat16(device: torch.device) -> bool:
    """As Inductor asks it, which leaves a graph to eager where bfloat16 is only emulated, as on a T4."""
    module = torch.get_device_module(device)
    if not hasattr(module, "is_bf16_supported"):
        return True
    with as_current(device):
        with contextlib.suppress(NotImplementedError):  # the device has no interface, or that has no answer
            return bool(get_interface_for_device(device.type).is_bf16_supported(including_emulation=False))
        knows_emulation = "including_emulation" in inspect.signature(module.is_bf16_supported).parameters
        return bool(module.is_bf16_supported(**{"including_emulation": False} if knows_emulation else {}))


def _is_capturable(device: torch.device) -> bool:
    from torch.optim.optimizer import _get_capturable_supported_devices

    return device.type in _get_capturable_supported_devices()


CAPABILITIES: dict[str, Probe] = {
    "autocast": lambda device: torch.amp.is_autocast_available(device.type),
    "bfloat16": _has_dtype(torch.bfloat16),
    "capturable": _is_capturable,
    "cpp_kernels": lambda device: device.type == "cpu",
    "cuda_graphs": lambda device: hasattr(torch.get_device_module(device), "CUDAGraph"),
    "float16": _has_dtype(torch.float16),
    "float64": _has_dtype(torch.float64),
    "foreach": lambda device: device.type in ("cpu", *_get_foreach_kernels_supported_devices()),
    "fused_adagrad": _has_fused("adagrad"),
    "fused_adam": _has_fused("adam"),
    "fused_adamw": _has_fused("adamw"),
    "fused_sgd": _has_fused("sgd"),
    "grad_scaler": _has_kernel("_amp_foreach_non_finite_check_and_unscale_"),
    # On an accelerator, a bad index is a device-side assertion that takes the process with it.
    "index_errors": lambda device: device.type == "cpu",
    "sparse": _has_kernel("_sparse_coo_tensor_with_dims_and_tensors", "Sparse"),
    "sparse_csr": _has_kernel("crow_indices", "SparseCsr"),
}


def _probe(name: str) -> Probe:
    if name.startswith("fused_"):  # an optimizer that gains a fused form upstream needs no entry
        return _has_fused(name.removeprefix("fused_")) if hasattr(torch.ops.aten, f"_{name}_") else _unknown(name)
    return CAPABILITIES.get(name) or _unknown(name)


def _unknown(name: str) -> Probe:
    raise Refusal(unknown("capability", name, CAPABILITIES))


def missing_requirement(device: torch.device, requires: tuple[str, ...], memory_gib: float) -> str:
    """Why a scenario cannot run here, or an empty string."""
    if missing := [name for name in requires if not _probe(name)(device)]:
        return f"{device.type} lacks {', '.join(missing)} in torch {torch.__version__}"
    if memory_gib and (free := free_gib(device)) < memory_gib:
        return f"needs {memory_gib:g} GiB of memory, and {device.type} has {free:.1f} GiB free"
    return ""


def free_gib(device: torch.device) -> float:
    if ask := getattr(torch.get_device_module(device), "mem_get_info", None):
        return ask(device)[0] / 2**30
    return free_memory_gib()


def missing_for_ranks(device: torch.device, count: int) -> str:
    if not torch.distributed.is_available():
        return "this torch was built without torch.distributed"
    if device.type == "cpu":
        return ""
    if device.index is not None:
        return f"each rank takes the device of its number, so name {device.type} and not {device}"
    found = torch.get_device_module(device).device_count()
    return f"{count} ranks need a {device.type} device each, and there are {found}" * (found < count)
