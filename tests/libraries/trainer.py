"""A Hugging Face Trainer that compiles a tiny GPT-2. With BUG set, one block holds a known bug."""

import os
import sys

import torch
import transformers


class Doubling(torch.nn.Module):
    """tests/cases/bugs/eval_dropout_loses_input_mutation.py: the write is lost."""

    def forward(self, x):
        torch.nn.functional.dropout(x, 0.1, training=False).mul_(2)
        return x


def rows(count):
    return [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(100, (count, 12))]


if __name__ == "__main__":
    transformers.set_seed(0)
    config = transformers.GPT2Config(vocab_size=100, n_positions=16, n_embd=32, n_layer=2, n_head=2)
    model = transformers.GPT2LMHeadModel(config)
    if os.environ.get("BUG"):
        model.transformer.h[1].mlp.dropout = Doubling()
    arguments = transformers.TrainingArguments(
        "output",
        torch_compile=True,
        bf16="--bf16" in sys.argv,
        use_cpu=True,
        num_train_epochs=2,
        per_device_train_batch_size=4,
        eval_strategy="epoch",
        report_to=[],
        disable_tqdm=True,
    )
    transformers.Trainer(model, arguments, train_dataset=rows(22), eval_dataset=rows(8)).train()
