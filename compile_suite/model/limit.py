"""What torch says that it does not support. A cell that meets one of these has found no bug."""

from __future__ import annotations

DOUBLE_BACKWARD = "double backward"
DONATED_BUFFERS = "donated buffers"
BETWEEN_OUTPUTS = "gradients between outputs"

_MEANINGS = {
    DOUBLE_BACKWARD: "AOTAutograd's backward cannot itself be differentiated",
    DONATED_BUFFERS: "a backward that reuses its saved tensors cannot run with retain_graph or create_graph",
    BETWEEN_OUTPUTS: "the outputs of one AOTAutograd graph are not connected to each other",
}
# Torch raises a plain RuntimeError for these, so only its wording tells them apart.
_WORDINGS = {
    "does not currently support double backward": DOUBLE_BACKWARD,
    "compiled with non-empty donated buffers": DONATED_BUFFERS,
}


def limit_behind(error: BaseException) -> str:
    return next((limit for wording, limit in _WORDINGS.items() if wording in str(error)), "")


def explain_limit(limit: str) -> str:
    return f"a known limit of torch, {limit}" + (f": {_MEANINGS[limit]}" if limit in _MEANINGS else "")
