"""Float32 convolutions and products of matrices whose kernels first round their operands, as to TF32."""

from __future__ import annotations

import functools
import os
import re

import torch

# TF32 has the 10 bits of mantissa that float16 has.
COARSE = {torch.float16: "TF32", torch.bfloat16: "bfloat16"}

# Under inference_mode, an operator such as conv2d is seen whole, and not as what it is made of.
_KINDS = {
    "convolutions": re.compile(r"_?convolution(_backward|_mode)?|conv(_transpose)?\dd"),
    "recurrent layers": re.compile(r"_cudnn_rnn(_backward)?|lstm|gru|rnn_(relu|tanh)"),
    "matrix products": re.compile(
        r"(add)?b?mm|baddbmm|_addmm_activation|(linalg_)?matmul|(bi)?linear|einsum|tensordot"
        r"|scaled_dot_product_attention|_native_multi_head_attention|_transformer_encoder_layer_fwd"
    ),
}
_SIZE = 64  # small operands may get a plain kernel


def operand_rounding(operator: str, device: torch.device) -> tuple[str, torch.dtype] | None:
    """The kind of the operator, and a dtype that is as precise as what it rounds float32 operands to, if it does.

    On CUDA torch's switch decides, since the libraries choose a kernel for each shape and layout, and the mode's need
    not be eager's. Elsewhere a kernel is tried, so that a vendor's default counts whatever its switch is called.
    """
    if not (kind := next((kind for kind, names in _KINDS.items() if names.fullmatch(operator)), None)):
        return None
    cudnn, mkldnn = torch.backends.cudnn, torch.backends.mkldnn
    switches = {"convolutions": cudnn.conv, "recurrent layers": cudnn.rnn}  # type: ignore[attr-defined]
    switch = switches.get(kind, torch.backends.cuda.matmul).fp32_precision
    if device.type == "cuda":
        is_on = switch == "tf32" and os.environ.get("NVIDIA_TF32_OVERRIDE") != "0" and torch.cuda.is_tf32_supported()
        return (kind, torch.float16) if is_on else None
    settings = (switch, mkldnn.conv.fp32_precision, mkldnn.matmul.fp32_precision)  # type: ignore[attr-defined]
    return (kind, dtype) if (dtype := _measured(kind == "convolutions", device, settings)) else None


@functools.cache
def _measured(convolves: bool, device: torch.device, settings: object) -> torch.dtype | None:
    def loses(bit: int) -> bool:
        ones = torch.ones(_SIZE, _SIZE, dtype=torch.float32, device="cpu")
        left, right = (ones + 2.0**-bit).to(device), ones.to(device)
        if convolves:
            sums = torch.conv2d(left.view(1, _SIZE, 8, -1), right.view(_SIZE, _SIZE, 1, 1))
        else:
            sums = torch.mm(left, right)
        return bool((sums.cpu() == _SIZE).all())

    try:
        return (torch.bfloat16 if loses(9) else torch.float16) if loses(12) else None
    except RuntimeError:  # a young device has no such kernel
        return None
