"""Run by a Python with transformers: saves random inputs and a DINOv2's features, channels last.

For a folder that does not exist, it first saves there a small random model with the giant's MLP.
"""

import os
import sys

import numpy as np
import torch
import transformers

source, target = sys.argv[1:]
torch.manual_seed(0)
if os.path.isabs(source):
    config = transformers.Dinov2Config(
        hidden_size=32,
        num_hidden_layers=8,
        num_attention_heads=2,
        use_swiglu_ffn=True,
        image_size=70,
        initializer_range=0.2,
    )
    transformers.Dinov2Model(config).save_pretrained(source)
model = transformers.AutoModel.from_pretrained(source).eval()
saved, quarter = {}, model.config.num_hidden_layers // 4
for size, (rows, columns) in {"square": (8, 8), "wide": (9, 41)}.items():
    x = torch.randn(2, 3, 14 * rows, 14 * columns)
    with torch.no_grad():
        states = model(x, output_hidden_states=True).hidden_states[quarter::quarter]
        tokens = torch.cat([model.layernorm(state)[:, -rows * columns :] for state in states], -1)
    saved[size] = x.permute(0, 2, 3, 1).numpy()
    saved[f"{size}_features"] = tokens.reshape(2, rows, columns, -1).numpy()
np.savez(target, **saved)
