"""Real models from tiny random configurations, as `check` targets."""

import torch


def bert_in_training():
    from transformers import BertConfig, BertModel

    config = BertConfig(vocab_size=50, hidden_size=16, num_hidden_layers=2, num_attention_heads=2, intermediate_size=32)
    return BertModel(config).train(), (torch.randint(50, (2, 6)),)


def llama(dtype=torch.float32):
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        vocab_size=50, hidden_size=16, num_hidden_layers=2, num_attention_heads=2, intermediate_size=32
    )
    return LlamaForCausalLM(config).to(dtype), (torch.randint(50, (2, 6)),)


def llama_in_bfloat16():
    return llama(torch.bfloat16)


def conv_batchnorm_under_autocast():
    class Network(torch.nn.Sequential):
        def forward(self, images):
            with torch.autocast(images.device.type, dtype=torch.bfloat16):
                return super().forward(images)

    blocks = [(torch.nn.Conv2d(width, 8, 3), torch.nn.BatchNorm2d(8), torch.nn.ReLU()) for width in (3, 8)]
    return Network(*blocks[0], *blocks[1], torch.nn.Flatten(), torch.nn.Linear(512, 4)), (images(),)


def images():
    return torch.rand(4, 3, 12, 12, requires_grad=True)


def gaussian_noise():
    from kornia.augmentation import RandomGaussianNoise

    return RandomGaussianNoise(p=1.0), (images(),)


def gaussian_blur():
    from kornia.filters import gaussian_blur2d

    return gaussian_blur2d, (images(), (3, 3), (1.5, 1.5))


def warp():
    from kornia.geometry.transform import warp_perspective

    return warp_perspective, (images(), (torch.eye(3) + torch.randn(4, 3, 3) * 0.01).requires_grad_(), (8, 8))


def distilgpt2_with_a_bug():
    """The one pretrained model here. Inductor drops the addition, and so keeps the sign of -0.0."""
    from transformers import AutoModelForCausalLM

    class Quantised(torch.nn.Sequential):
        def forward(self, x):
            level = x.detach().ceil()
            level = level + torch.zeros_like(level)  # planted
            return super().forward(x) + 0.1 * level.reciprocal().tanh()

    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").eval()
    model.transformer.h[3].mlp.act = Quantised(model.transformer.h[3].mlp.act)
    return model, {"input_ids": torch.tensor([[464, 2068, 7586, 21831, 18045, 625, 262, 16931]])}


_SIZES = {0: torch.export.Dim("batch", min=1, max=8), 1: torch.export.Dim("length", min=2, max=128)}
MINILM_SHAPES = {"input_ids": _SIZES, "attention_mask": _SIZES}


def minilm():
    from transformers import AutoModel, AutoTokenizer

    name, texts = "sentence-transformers/all-MiniLM-L6-v2", ["A short one.", "This sentence is a little longer.", "Hi."]
    tokens = AutoTokenizer.from_pretrained(name)(texts, padding=True, return_tensors="pt")
    return AutoModel.from_pretrained(name).eval(), {key: tokens[key] for key in MINILM_SHAPES}


def minilm_wrong_at_its_longest():
    def planted(module, args, hidden):
        is_longest = torch.arange(hidden.shape[1], device=hidden.device) == 127
        return hidden + 1e-3 * is_longest[:, None] if torch.compiler.is_exporting() else hidden

    model, tokens = minilm()
    model.encoder.layer[3].output.register_forward_hook(planted)
    return model, tokens
