"""Run by a Python with timm: saves random inputs and a backbone's features, channels last."""

import itertools
import operator
import sys

import numpy as np
import safetensors.torch
import timm
import torch

name, output_stride, weights, target = sys.argv[1:]
options = {} if output_stride == "32" else {"output_stride": int(output_stride)}
model = timm.create_model(name, **options).eval()
model.load_state_dict(safetensors.torch.load_file(weights))
saved = {}
for size, shape in {"even": (96, 128), "odd": (97, 75)}.items():
    x = torch.randn(2, 3, *shape, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        if name.startswith("mobilenet"):  # Its last group of blocks is the classifier's.
            maps = itertools.accumulate(
                model.blocks, lambda y, block: block(y), initial=model.bn1(model.conv_stem(x))
            )
            features = operator.itemgetter(2, 3, 5, 6)(list(maps))
        else:
            features = model.forward_intermediates(x, indices=4, intermediates_only=True)
    for key, value in zip(["", 0, 1, 2, 3], [x, *features]):
        saved[f"{size}{key}"] = value.permute(0, 2, 3, 1).numpy()
np.savez(target, **saved)
