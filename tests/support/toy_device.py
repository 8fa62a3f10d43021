"""A pure-Python PrivateUse1 device that autocasts to float32. It tests the plumbing, and is no vendor's device."""

import weakref

import torch
from torch.utils import backend_registration


class Module(backend_registration._DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16, torch.float32]


backend_registration._setup_privateuseone_for_python_backend("toy", Module())
held = weakref.WeakKeyDictionary()


def on_cpu(tensor):
    return held[tensor.untyped_storage()] if tensor.device.type == "toy" else tensor


def on_toy(values):
    tensor = torch._C._acc.create_empty_tensor(tuple(values.shape), values.dtype)
    held[tensor.untyped_storage()] = values
    return tensor


def empty(size, *_, dtype=None, **__):
    return on_toy(torch.zeros(size, dtype=dtype))


def copy_from(source, target, non_blocking=False):
    on_cpu(target).copy_(on_cpu(source))
    return target


def fill(tensor, value):
    on_cpu(tensor).fill_(value)
    return tensor


def autocast_mm(left, right):
    dtype = torch.get_autocast_dtype("toy")
    with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastPrivateUse1)):
        return torch.mm(left.to(dtype), right.to(dtype))


library = torch.library.Library("aten", "IMPL")
library.impl("empty.memory_format", empty, "PrivateUse1")
library.impl("empty_strided", empty, "PrivateUse1")
library.impl("_copy_from", copy_from, "PrivateUse1")
library.impl("fill_.Scalar", fill, "PrivateUse1")
library.impl("mm", lambda left, right: on_toy(on_cpu(left) @ on_cpu(right)), "PrivateUse1")
library.impl("mm", autocast_mm, "AutocastPrivateUse1")
passthrough = torch.library.Library("_", "IMPL")
passthrough.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
