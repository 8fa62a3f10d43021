from __future__ import annotations

EXPORTING = ("export", "aoti")
PULL = "https://github.com/pytorch/pytorch/pull/"
