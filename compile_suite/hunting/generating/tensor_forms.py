"""The steps on tensors that ``op_db`` has no samples of: views, writes through them, and mixed arithmetic."""

from __future__ import annotations

from compile_suite.hunting.generating.forms import Form, forms

DOUBLED = Form("mul", "{x} * 2")
_SLICED = [Form("slice", "{x}[1:]"), Form("slice", "{x}[:]"), Form("clone", "{x}.clone()")]
INCREASED = Form("add_", "{x}.add_(1)", assigns=False)

VIEWS = forms(
    {
        "slice": "{x}[{before}{span}]",
        "select": "{x}[{before}{i}]",
        "narrow": "{x}.narrow({d}, {i}, 1)",
        "transpose": "{x}.transpose({d}, {e}) || {x}.permute({order})",
        "view": "{x}.view(-1) || {x}.view(2, -1)",
        "reshape": "{x}.reshape(-1) || {x}.reshape(-1, 2) || {x}.contiguous()",
        "unsqueeze": "{x}.unsqueeze({d})",
        "squeeze": "{x}.squeeze()",
        "expand": "{x}.expand(1, *{x}.shape) || {x}.expand(2, *{x}.shape)",
        "diagonal": "{x}.diagonal({n}, {d}, {e})",
        "unfold": "{x}.unfold({d}, 2, 2) || {x}.unfold({d}, 2, 3)",
        "split": "{x}.split(2, {d})[-1] || {x}.chunk(2, {d})[1] || {x}.tensor_split([1, 2], {d})[1]",
        "unbind": "{x}.unbind({d})[-1]",
        "detach": "{x}.detach() || {x}.data",
        "view.dtype": "{x}.view({bits})",
        "real": "{x}.real || {x}.imag || torch.view_as_real({x})",
        "conj": "{x}.conj()",
    },
    _SLICED,
)

WRITES = forms(
    {
        "add_": "{x}.add_({k}) || {x}.add_({y})",
        "mul_": "{x}.mul_({k}) || {x}.mul_({z})",
        "copy_": "{x}.copy_({y}) || {x}.copy_({z})",
        "copy_, flip": "{x}.copy_({x}.flip({d}))",
        "copy_, roll": "{x}.copy_({x}.roll(1, {d}))",
        "copy_, transpose": "{x}.copy_({x}.transpose({d}, {e}).clone())",
        "add_, sum": "{x}.add_({x}.sum({d}, keepdim=True))",
        "fill_": "{x}.fill_({k}) || {x}.zero_()",
        "setitem": "{x}[{before}{span}] = {k} || {x}[{before}{i}] += {k}",
        "setitem, shift": "{x}[{before}1:] = {x}[{before}:-1].clone() || {x}[{before}0] = {x}[{before}-1]",
        "index_put_": "{x}[{before}{index}] = {k} || {x}[{before}{index}] = {rows} || {x}[{before}{index}] += {rows}",
        "index_put_, mask": "{x}[{mask}] = {k}",
        "masked_fill_": "{x}.masked_fill_({mask}, {k})",
        "index_add_": "{x}.index_add_({d}, {index}, {rows})",
        "index_copy_": "{x}.index_copy_({d}, {index}, {rows})",
        "index_fill_": "{x}.index_fill_({d}, {index}, {k})",
        "scatter_": "{x}.scatter_({d}, {shuffle}, {y}) || {x}.scatter_({d}, {shuffle}, {x}.clone())",
        "scatter_add_": "{x}.scatter_add_({d}, {shuffle}, {y})",
        "cumsum_": "{x}.cumsum_({d})",
        "out": "torch.add({y}, {k}, out={x})",
        "_foreach_add_": "torch._foreach_add_([{x}, {y}], 1) || torch._foreach_add_([{x}], [{y}])",
        "transpose_": "{x}.transpose_({d}, {e})",
        "unsqueeze_": "{x}.unsqueeze_({d}) || {x}.squeeze_()",
    },
    [INCREASED],
    assigns=False,
)

# Each gives memory of its own, and a compiler is tempted to leave it out.
COPIES = forms(
    {
        "clone": "{x}.clone()",
        "mul": "{x} * 2 || {x} * {z}",
        "add": "{x} + {y} || {x} + {z}",
        "identity": "{x} * 1 || {x} + 0",
        "to": "{x}.to({dtype}).to({x}.dtype) || {x}.to({x}.dtype, copy=True)",
        "cat": "torch.cat([{x}]) || torch.cat([{x}, {y}], {d}) || torch.stack([{x}, {y}], {d})",
        "repeat": "{x}.repeat([1] * {x}.ndim)",
        "flip": "{x}.flip({d}) || {x}.flip({d}).flip({d})",
        "roll": "{x}.roll({n}, {d})",
        "pad": "torch.nn.functional.pad({x}, ({n}, 0))",
        "index": "{x}[{before}{index}] || {x}.gather({d}, {shuffle})",
        "slice_scatter": "{x}.slice_scatter({y}, {d}) || {x}.select_scatter({y}.select({d}, 0), {d}, {i})",
        "full_like": "torch.zeros_like({x}) || torch.full_like({x}, {k})",
    },
    [DOUBLED, Form("clone", "{x}.clone()")],
)

_SIGNS = {"sub": "-", "div": "/", "floor_divide": "//", "remainder": "%", "pow": "**", "lt": "<", "eq": "=="}
_SIGNS |= {"bitwise_and": "&", "bitwise_xor": "^", "shift": ">>", "add": "+", "mul": "*"}
ARITHMETIC = [
    Form(label, code, () if label in ("add", "mul") else (DOUBLED, Form("add", code.replace(f" {sign} ", " + "))))
    for label, sign in _SIGNS.items()
    for code in (f"{{x}} {sign} {{z}}", f"{{x}} {sign} {{k}}", f"{{k}} {sign} {{x}}", f"{{x}} {sign} {{point}}")
] + forms(
    {
        "to": "{x}.to({dtype}) || {x}.to({dtype}) || {x}.float() || {x}.long()",
        "where": "torch.where({mask}, {x}, {z}) || torch.where({x} > 0, {k}, {x})",
        "clamp": "{x}.clamp(min={k}) || {x}.clamp(max={z})",
        "maximum": "torch.maximum({x}, {z})",
        "cat": "torch.cat([{x}, {z}], {d})",
        "neg": "-{x}",
        "abs": "{x}.abs()",
        "bitwise_not": "~{x}",
        "arange": "{x} + torch.arange({x}.size(-1), dtype={dtype}, device='cpu')",
        "full": "{x} * torch.full((), {k}, dtype={dtype}, device='cpu')",
    },
    [DOUBLED],
)
ARITHMETIC.append(Form("add.alpha", "torch.add({x}, {z}, alpha={k})", (DOUBLED, Form("add", "{x} + {z}"))))

# Nearly every program has these, so they get the most pairs of dtypes.
PROMOTIONS = [form for form in ARITHMETIC if form.label in ("add", "mul", "sub", "div")]
PROMOTIONS += [form for form in PROMOTIONS if "{z}" in form.code] * 3

REDUCTIONS = forms(
    {
        "sum": "{x}.sum({d}) || {x}.sum()",
        "sum.dtype": "{x}.sum({d}, dtype={dtype})",
        "mean": "{x}.mean({d}, keepdim=True)",
        "amax": "{x}.amax({d}) || {x}.min()",
        "argmax": "{x}.argmax({d}) || {x}.argmin()",
        "any": "{x}.any({d})",
        "cumsum": "{x}.cumsum({d})",
        "softmax": "{x}.softmax({d})",
        "var": "{x}.var({d})",
        "matmul": "{x} @ {y}.transpose(0, -1) || {x}.mT @ {x}",
    },
    [DOUBLED, Form("sum", "{x}.sum()")],
)

# A fair deal from op_db gives each of these once in 600 steps, and they are most of any model.
EVERYDAY = forms(
    {
        **{name: f"{{x}}.{name}()" for name in ("abs", "cos", "exp", "relu", "sigmoid", "sin", "tanh")},
        **{name: f"({{x}} * {{x}} + 1).{name}()" for name in ("log", "rsqrt", "sqrt")},
        **{f"nn.functional.{name}": f"torch.nn.functional.{name}({{x}})" for name in ("gelu", "silu")},
        "nn.functional.layer_norm": "torch.nn.functional.layer_norm({x}, {x}.shape[-1:])",
        "log_softmax": "{x}.log_softmax({d})",
        "add": "{x} + {y}",
        "mul": "{x} * {y} || {x} * {k}",
        "sub": "{y} - {x}",
        "div": "{y} / {x}",
        "neg": "-{x}",
        "pow": "{x} ** 2",
        "where": "torch.where({mask}, {x}, {y})",
        "clamp": "{x}.clamp(-1, 1)",
        "maximum": "torch.maximum({x}, {y})",
    },
    [DOUBLED],
)
