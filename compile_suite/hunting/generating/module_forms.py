"""Modules with parameters and buffers, and what a program does to them."""

from __future__ import annotations

from typing import NamedTuple

from compile_suite.hunting.generating.forms import Form, forms
from compile_suite.hunting.generating.tensor_forms import DOUBLED


class Layer(NamedTuple):
    source: str  # after "torch.nn.", with {c} for the number of channels
    shape: str  # of its input: a batch, the channels, and lengths

    @property
    def label(self) -> str:
        return self.source.partition("(")[0].rpartition(".")[2]


LAYERS = [
    Layer("BatchNorm1d({c})", "bc"),
    Layer("BatchNorm1d({c}, momentum=None)", "bcl"),
    Layer("BatchNorm1d({c}, affine=False, momentum=1.0)", "bcl"),
    Layer("BatchNorm2d({c})", "bcll"),
    Layer("BatchNorm2d({c}).eval()", "bcll"),
    Layer("InstanceNorm1d({c}, track_running_stats=True)", "bcl"),
    Layer("InstanceNorm2d({c}, affine=True, track_running_stats=True)", "bcll"),
    Layer("GroupNorm(1, {c})", "bcl"),
    Layer("LayerNorm({c})", "blc"),
    Layer("RMSNorm({c})", "blc"),
    Layer("PReLU({c})", "bcl"),
    Layer("Linear({c}, {c})", "blc"),
    Layer("Linear({c}, 1, bias=False)", "bc"),
    Layer("utils.parametrizations.spectral_norm(torch.nn.Linear({c}, {c}))", "bc"),
    Layer("utils.parametrizations.weight_norm(torch.nn.Linear({c}, {c}))", "bc"),
    Layer("Conv1d({c}, {c}, 2, padding=1, groups={c}, padding_mode='circular')", "bcl"),
    Layer("Conv2d({c}, 2, 1, stride=2)", "bcll"),
    Layer("ConvTranspose1d({c}, 2, 2, stride=2, output_padding=1)", "bcl"),
    Layer("GRUCell({c}, {c})", "bc"),
    Layer("TransformerEncoderLayer({c}, 1, 4, dropout=0.0, batch_first=True)", "blc"),
]


def called(layer: Layer) -> Form:
    return Form(layer.label, "{s}({x})", (DOUBLED,))


_STORE = Form("store", "{s}.note = 1", assigns=False)

# ``s`` is the module, and ``held`` the name of one of its parameters or buffers.
CHANGES = forms(
    {
        "module.train": "{s}.train(not {s}.training)",
        "module attribute": "{s}.momentum = 0.5 || {s}.eps = 0.25",
        "rebound buffer": "{s}.{held} = {s}.{held} * 2",
        "register_buffer": "{s}.register_buffer('seen', {x}.detach() + 1)",
        "parameter.data": "{s}.{held}.data.mul_(2) || {s}.{held}.data = {s}.{held}.data + 1",
        "reset_running_stats": "{s}.reset_running_stats()",
    },
    [_STORE],
    assigns=False,
)
HELD = Form("read", "{s}.{held}")
