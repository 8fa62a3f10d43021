"""The gradients that a script's loss really sends. Each function is a site, sound or with one narrow fault."""

import pytest

SCRIPT = """
import weakref
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

torch.manual_seed(0)
weight, head = torch.randn(4, 4, requires_grad=True), torch.randn(4, 2, requires_grad=True)

def aot(function):
    return torch.compile(function, backend="aot_eager")

def traced(function):
    return torch.compile(function, backend="eager")

def batch():
    return torch.randn(3, 4, requires_grad=True)

class WrongOnLargeCotangents(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient.clamp(-100, 100)

def with_it_on_results(graph, inputs):
    return lambda *args: [WrongOnLargeCotangents.apply(it) for it in graph(*args)]

def scaled_loss(x):
    return x @ weight

compiled = torch.compile(scaled_loss, backend=with_it_on_results)
for step in range(1, 9):
    (compiled(batch()).sum() * (1000 if step == 7 else 1)).backward()

def sound_with_a_break(x):
    hidden = (x @ weight).tanh()
    torch._dynamo.graph_break()
    return hidden, (hidden @ head).square().sum()

compiled = aot(sound_with_a_break)
for step in range(3):
    hidden, loss = compiled(batch() * 2)
    (loss + hidden.sin().sum() * step if step else loss).backward()

def unused_head(x):
    return x @ weight, x @ head

head.grad = None
aot(unused_head)(batch())[0].sum().backward()

def head_that_another_call_uses(x):
    return x @ weight, (x @ head).cos()

compiled, head.grad = aot(head_that_another_call_uses), None
(compiled(batch())[0].sum() + compiled(batch())[1].sum()).backward()

def second_backward(x):
    return (x * 2).sin(), (weight * 2).cos()

first, second = aot(second_backward)(batch())
first.sum().backward()
try:
    second.sum().backward()
except RuntimeError:
    pass

def retained(x):
    return (x @ weight).exp()

result = traced(retained)(batch())
result.sum().backward(retain_graph=True), torch.autograd.grad(result[0].sum(), weight)

def penalty(score):
    x = batch()
    (slope,) = torch.autograd.grad(score(x).square().sum(), x, create_graph=True)
    slope.square().sum().backward()

def sound_double_backward(x):
    return x + (x @ weight).tanh()

penalty(traced(sound_double_backward))

class Flat(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.tanh()

    @staticmethod
    def backward(ctx, gradient):
        return gradient * (1 - ctx.saved_tensors[0].detach().tanh() ** 2)

def with_flat_tanh(graph, inputs):
    for node in graph.graph.nodes:
        node.target = Flat.apply if node.target is torch.tanh else node.target
    return torch.fx.Interpreter(graph).run

def wrong_double_backward(x):
    return torch.tanh(x @ weight)

penalty(torch.compile(wrong_double_backward, backend=with_flat_tanh))

def cell(x, state):
    return (x + state @ weight).tanh()

compiled, state = aot(cell), batch()
for _ in range(30):
    state = compiled(torch.randn(3, 4), state)
state.sum().backward()

def under_a_checkpoint(x):
    return (x @ weight).sin()

compiled = aot(under_a_checkpoint)
for reentrant in (False, True):
    checkpoint(compiled, batch(), use_reentrant=reentrant).sum().backward()

def with_cached_casts(x):
    return F.linear(x, weight)

compiled = traced(with_cached_casts)
with torch.autocast("cpu"):
    loss = compiled(batch()).sum() + compiled(batch()).square().sum()
loss.backward()

def view_changed_later(x):
    return (x @ weight).view(-1)

traced(view_changed_later)(batch()).relu_().sum().backward()

def backward_into_history(x):
    (x @ head).sum().backward()
    return weight.grad.clone()

aot(backward_into_history)(batch() @ weight)

def with_dropout(x):
    return F.dropout(x @ weight, 0.5)

aot(with_dropout)(batch()).sum().backward()

class Remembering(torch.nn.Linear):
    def forward(self, x):
        self.last = super().forward(x).sin()
        return self.last

compiled, freed = aot(Remembering(4, 4)), []
for _ in range(5):
    weakref.finalize(compiled(batch()).grad_fn, freed.append, 1)
assert len(freed) >= 3, "the graphs of earlier calls are kept"

def lost_gradient(x):
    return x @ (weight.detach() if torch.compiler.is_compiling() else weight)

aot(lost_gradient)(batch()).sum().backward()
print("weights", weight.grad.tolist(), head.grad.tolist(), torch.rand(()).item())
"""


@pytest.fixture(scope="module")
def ran(shared_project):
    shared_project.write("train.py", SCRIPT)
    return shared_project.command("script", "--json=out.json", "train.py")


def cell_of(ran, name):
    (found,) = [cell for cell in ran.results["cells"] if cell["scenario"].startswith(f"{name} at ")]
    return found


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("scaled_loss", "gradient at call 7 backward, "),
        ("unused_head", "gradient at call 1 backward, captured['head'].grad: type: eager NoneType, own Tensor"),
        ("second_backward", "backward_error at call 1 backward number 2: eager returns, own raises RuntimeError"),
        ("wrong_double_backward", "gradient at call 1 backward number 2, "),
        ("lost_gradient", "gradient at call 1 backward, captured['weight'].grad: type: eager Tensor, own NoneType"),
    ],
)
def test_a_fault_that_only_the_scripts_backward_meets_is_red(ran, name, message):
    cell = cell_of(ran, name)
    assert not cell["ok"] and message in cell["message"], cell["message"]


@pytest.mark.parametrize(
    ("name", "calls", "backwards"),
    [
        ("sound_with_a_break", 3, 3),
        ("head_that_another_call_uses", 2, 2),
        ("retained", 1, 1),
        ("sound_double_backward", 1, 1),
        ("cell", 30, 30),
        ("with_cached_casts", 2, 2),
        ("with_dropout", 1, 1),
        ("Remembering", 5, 0),
    ],
)
def test_a_sound_backward_is_compared_as_it_ran(ran, name, calls, backwards):
    cell = cell_of(ran, name)
    assert (cell["outcome"], cell["calls"], cell["backwards"], cell["unchecked"]) == ("pass", calls, backwards, []), (
        cell
    )


@pytest.mark.parametrize("name", ["view_changed_later", "backward_into_history"])
def test_a_backward_that_cannot_be_followed_is_compiled_again_and_the_cell_says_so(ran, name):
    cell = cell_of(ran, name)
    assert cell["outcome"] == "pass" and "compiled again, in place of the script's own run" in cell["unchecked"][0]


def test_a_call_under_a_checkpoint_is_compared_and_so_is_its_recomputation(ran):
    cell = cell_of(ran, "under_a_checkpoint")
    assert (cell["outcome"], cell["calls"], cell["backwards"]) == ("pass", 3, 2), cell


def test_the_script_ends_with_the_same_numbers_as_under_python(ran, shared_project):
    (line,) = [line for line in shared_project.warm("train.py").output.splitlines() if line.startswith("weights")]
    assert line in ran.output


def test_a_repro_script_makes_the_same_backward(ran, shared_project):
    assert "5 of 5 failing cells confirmed" in shared_project.command("repro", "out.json", "--out=repro").output
