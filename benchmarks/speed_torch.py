"""PyTorch's contenders in speed.py: the same network and loss, in float32 and channels-last."""

import sys
import time

import timm
import torch
from torch import nn
from torch.nn import functional

WIDTH, CLASSES = 64, 11


def conv_norm(channels: int, side: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(channels, WIDTH, side, padding=side // 2, bias=False), nn.BatchNorm2d(WIDTH)
    )


def resize(x: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    return functional.interpolate(x, like.shape[2:], mode="bilinear")


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.backbone = timm.create_model("resnet18", features_only=True, out_indices=(1, 2, 3, 4))
        self.laterals = nn.ModuleList(conv_norm(64 << level, 1) for level in range(4))
        self.smooths = nn.ModuleList(conv_norm(WIDTH, 3) for _ in range(3))
        self.head = nn.Conv2d(WIDTH, CLASSES, 1)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        images = (pixels.permute(0, 3, 1, 2).float() - 115) / 58
        features = self.backbone(images)
        x = self.laterals[3](features[3]).relu()
        for level in (2, 1, 0):
            lateral = self.laterals[level](features[level])
            x = self.smooths[level](lateral + resize(x, lateral)).relu()
        return resize(self.head(x), images)


def main(kind: str, steps: int, threads: int) -> None:
    torch.set_num_threads(threads)
    network = Network().to(memory_format=torch.channels_last).train(kind == "step")
    shape = (8, 160, 160) if kind == "step" else (1, 360, 480)
    pixels, labels = (
        torch.randint(256, (*shape, 3), dtype=torch.uint8),
        torch.randint(CLASSES, shape),
    )
    optimizer, weights = torch.optim.AdamW(network.parameters()), torch.rand(CLASSES)

    def step() -> None:
        optimizer.zero_grad()
        functional.cross_entropy(network(pixels), labels, weights).backward()
        optimizer.step()

    def infer() -> None:
        """Gives labels and confidence, as our export does."""
        with torch.inference_mode():
            network(pixels).softmax(1).max(1)

    for _ in sys.stdin:
        started = time.perf_counter()
        for _ in range(steps):
            step() if kind == "step" else infer()
        print(time.perf_counter() - started, flush=True)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
