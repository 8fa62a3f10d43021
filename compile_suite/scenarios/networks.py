"""What networks are made of, forward and backward. It is the default tier's quick slice of the tier ``ops``.

The calls of one row share a graph. ``x(*shape)`` is a random tensor, and ``below(n, *shape)`` one of indices.
"""

CALLS = {
    "activations": (
        "F.gelu(x(4, 19))",
        "F.gelu(x(4, 19), approximate='tanh')",
        "F.relu(x(19, 4).T)",
        "F.silu(x(4, 19))",
        "F.leaky_relu(x(4, 19), 0.2)",
        "torch.sigmoid(x(4, 19))",
        "torch.tanh(x(4, 38)[:, ::2])",
    ),
    "softmax": (
        "F.softmax(x(5, 19), -1)",
        "F.softmax(x(5, 19), 0)",
        "F.log_softmax(x(3, 5, 4), 1)",
        "F.log_softmax(x(19, 5).T, 0)",
    ),
    "linear": (
        "F.linear(x(2, 5, 8), x(3, 8), x(3))",
        "torch.matmul(x(2, 5, 8), x(2, 3, 8).mT)",
        "torch.addmm(x(3), x(5, 8), x(8, 3), beta=0.5, alpha=2)",
    ),
    "convolution": (
        "F.conv2d(x(3, 4, 7, 6), x(6, 2, 3, 3), x(6), stride=2, padding=1, groups=2)",
        "F.conv1d(x(2, 3, 11), x(4, 3, 3), dilation=2)",
        "F.conv_transpose2d(x(2, 3, 4, 5), x(3, 2, 3, 3), x(2), stride=2, output_padding=1)",
    ),
    "normalisation": (
        "F.layer_norm(x(2, 3, 19), (19,), x(19), x(19), eps=0.1)",
        "F.rms_norm(x(3, 19), (19,), x(19))",
        "F.group_norm(x(2, 6, 5), 3, x(6), x(6))",
        "F.batch_norm(x(4, 3, 5), x(3), x(3).abs(), x(3), x(3), training=True)",
        "F.batch_norm(x(4, 3, 5), x(3), x(3).abs(), x(3), x(3))",
    ),
    "attention": (
        "F.scaled_dot_product_attention(x(2, 2, 5, 8), x(2, 2, 5, 8), x(2, 2, 5, 8), is_causal=True)",
        "F.scaled_dot_product_attention(x(2, 5, 8), x(2, 6, 8), x(2, 6, 4), below(4, 5, 6) > 0, scale=0.2)",
    ),
    "pooling": (
        "F.max_pool2d(x(2, 3, 7, 8), 3, stride=2, padding=1, ceil_mode=True)",
        "F.avg_pool2d(x(2, 3, 7, 8), 3, stride=2, padding=1, count_include_pad=False)",
        "F.adaptive_avg_pool2d(x(2, 3, 7, 8), (3, 2))",
    ),
    "indexing": (
        "F.embedding(below(4, 3, 5), x(7, 6), padding_idx=1)",
        "torch.gather(x(4, 6), 1, below(6, 4, 3))",
        "torch.index_select(x(4, 6), 0, below(4, 5))",
        "torch.Tensor.masked_fill(x(4, 6), below(2, 6) > 0, -2.0)",
    ),
    "losses": (
        "F.cross_entropy(x(9, 5), below(5, 9), ignore_index=2, label_smoothing=0.1)",
        "F.binary_cross_entropy_with_logits(x(4, 5), x(4, 5).sigmoid())",
        "F.mse_loss(x(4, 5), x(4, 5), reduction='sum')",
    ),
    "reductions": (
        "torch.cumsum(x(4, 6), 0)",
        "torch.cumsum(x(6, 4).T, 1)",
        "torch.mean(x(3, 4, 5), (0, 2), keepdim=True)",
        "torch.var(x(4, 19), 1, correction=0)",
        "torch.max(x(4, 19), 0)",
        "torch.topk(x(4, 19), 3, largest=False)",
    ),
    "shapes": (
        "torch.cat([x(2, 3), x(4, 2).T], 1)",
        "torch.split(x(4, 9), [2, 7], 1)",
        "F.pad(x(2, 3, 4), (1, 2), value=0.5)",
        "F.interpolate(x(1, 2, 3, 4), scale_factor=2, mode='bilinear')",
    ),
}
