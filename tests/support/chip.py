"""A backend with faults of every kind, each in one operator that ordinary layers do not use."""

import ctypes
import time

import torch
from vendor import aten, replacing, unsupported, without_strides


def wrong_on_large_numbers(values):
    return aten.log1p(values) * torch.where(values > 1000, 1.5, 1.0)


def wrong_on_nine_rows(values):
    return aten.asinh(values) + (len(values) == 9)


backend = replacing(
    {
        aten.erf.default: lambda values: aten.erf(values) * 1.5,
        aten.expm1.default: lambda values: aten.expm1(values) + 0.5,
        aten.softplus_backward.default: lambda *args: aten.softplus_backward(*args) * 1.5,
        aten.cumsum.default: without_strides,
        aten.log1p.default: wrong_on_large_numbers,
        aten.asinh.default: wrong_on_nine_rows,
        aten.triu.default: lambda values, *rest: values.copy_(aten.triu(values, *rest)),
        aten.floor.default: lambda values: aten.floor(values) + 0.0,  # it loses the sign of zero
        aten.cosh.default: unsupported,
        aten.sinh.default: lambda values: ctypes.string_at(0),
        aten.atan.default: lambda values: time.sleep(600),
    }
)
