"""What the tiers ``ops`` and ``ops-full`` add to torch's ``op_db``. The notation is that of ``networks.py``."""

# Overloads and cases that no sample of the database leads to. After "#" comes how a call is compiled.
CALLS: dict[str, tuple[str, ...]] = {
    "aten.div.Scalar_mode": (
        "aten.div.Scalar_mode(x(4, 19), 0.75, rounding_mode='floor')",
        "aten.div.Scalar_mode(x(4, 19), -0.75, rounding_mode='trunc')",
        "aten.div.Scalar_mode(x(4, 19), 0.75, rounding_mode=None)",
    ),
    # Options of core operators that no Python function passes on to that very overload.
    "aten.add.Scalar": ("aten.add.Scalar(x(4, 19), 1.5, 3)", "aten.add.Scalar(x(19, 4).T, -2)"),
    "aten.sub.Scalar": ("aten.sub.Scalar(x(4, 19), 1.5, 3)", "aten.sub.Scalar(x(19, 4).T, -2)"),
    "aten.elu": ("aten.elu(x(4, 19), 1.5, 2.0, 0.5)", "aten.elu(x(4, 19), 0.5, 1, 2.0)"),
    "aten._native_batch_norm_legit.no_stats": (
        "aten._native_batch_norm_legit.no_stats(x(4, 3, 5), x(3), x(3), True, 0.1, 0.5)",
        "aten._native_batch_norm_legit.no_stats(x(4, 3), None, None, True, 0.1, 1e-5)",
    ),
    "aten._native_batch_norm_legit_no_training": (
        "F.batch_norm(x(4, 3, 5), x(3), x(3).abs(), x(3), x(3), eps=0.5)",
        "F.batch_norm(x(4, 3), x(3), x(3).abs())",
    ),
    "aten.native_dropout": ("aten.native_dropout(x(4, 19), 0.5, False)", "aten.native_dropout(x(4, 19), 0.25, True)"),
    "aten.rand": ("torch.rand(4, 19, device='cpu')", "torch.rand(4, 19, dtype=torch.float64, device='cpu')"),
    "aten.randperm": (
        "torch.randperm(19, device='cpu')",
        "torch.randperm(0, device='cpu')",
        "torch.randperm(19, dtype=torch.int32, device='cpu')",
    ),
    # Its backward asks for the sizes, the strides and the offset of a view.
    "aten.sym_storage_offset": ("(lambda a: a[2:, 1:].as_strided((2, 2), (6, 1), 70).sin())(x(4, 5, 6))  # dynamic",),
    "aten.as_strided": (
        "(lambda a: a.sin().as_strided((4, 4), (1, 1), 3))(x(12))",  # elements overlap, so their gradients are summed
        "(lambda a: a.sin()[2:].as_strided((2, 2), (3, 1), 4))(x(16))",  # an offset counts from the storage's start
    ),
}

# Random operators, each with the condition that a draw must meet. There are enough to show a chance of 1 in 20,000.
DRAWS = {
    "bernoulli": ("torch.bernoulli(torch.full((2**18,), 0.3, dtype=dtype))  # (x == 0) | (x == 1)",),
    "cauchy": ("torch.Tensor.cauchy_(x(2**18), 1, 2)  # ~x.isnan()",),
    "exponential": ("torch.Tensor.exponential_(x(2**18), 2)  # (x >= 0) & x.isfinite()",),
    "geometric": ("torch.Tensor.geometric_(x(2**18), 0.3)  # (x >= 1) & (x == x.round()) & x.isfinite()",),
    "log_normal": ("torch.Tensor.log_normal_(x(2**18), 0.5, 0.5)  # (x > 0) & x.isfinite()",),
    "multinomial": ("torch.multinomial(torch.tensor([1, 0, 3], dtype=dtype), 2**18, True)  # (x == 0) | (x == 2)",),
    "nn.functional.dropout": ("F.dropout(torch.ones(2**18, dtype=dtype), 0.75)  # (x == 0) | (x == 4)",),
    "normal": ("torch.normal(torch.ones(2**18, dtype=dtype), 3.0)  # x.isfinite()",),
    "rand": (
        "torch.rand(2**18, dtype=dtype, device='cpu')  # (x >= 0) & (x < 1)",
        "torch.rand_like(x(2**18))  # (x >= 0) & (x < 1)",
    ),
    "randint": ("torch.randint(-3, 7, (2**18,), dtype=dtype, device='cpu')  # (x >= -3) & (x < 7) & (x == x.round())",),
    "randn": ("torch.randn(2**18, dtype=dtype, device='cpu')  # x.isfinite()",),
    "uniform": ("torch.Tensor.uniform_(x(2**18), -2, 3)  # (x >= -2) & (x < 3)",),
}
