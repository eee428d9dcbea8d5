"""PyTorch's contenders in speed.py: the same networks and losses, channels-last."""

import sys
import time
from typing import Callable

import timm
import torch
import transformers
from torch import nn
from torch.nn import functional

WIDTH, CLASSES = 64, 11


def conv_norm(channels: int, side: int, width: int = WIDTH) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(channels, width, side, padding=side // 2, bias=False), nn.BatchNorm2d(width)
    )


def normalized(pixels: torch.Tensor) -> torch.Tensor:
    return (pixels.permute(0, 3, 1, 2).float() - 115) / 58


def resize(x: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    return functional.interpolate(x, like.shape[2:], mode="bilinear")


class ResNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.backbone = timm.create_model("resnet18", features_only=True, out_indices=(1, 2, 3, 4))
        self.laterals = nn.ModuleList(conv_norm(64 << level, 1) for level in range(4))
        self.smooths = nn.ModuleList(conv_norm(WIDTH, 3) for _ in range(3))
        self.head = nn.Conv2d(WIDTH, CLASSES, 1)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        images = normalized(pixels)
        features = self.backbone(images)
        x = self.laterals[3](features[3]).relu()
        for level in (2, 1, 0):
            lateral = self.laterals[level](features[level])
            x = self.smooths[level](lateral + resize(x, lateral)).relu()
        return resize(self.head(x), images)


class DINOv2(nn.Module):
    """Hugging Face's implementation, with its fused attention."""

    def __init__(self, name: str, stride: int) -> None:
        super().__init__()
        self.model, self.stride = transformers.Dinov2Model.from_pretrained(name), stride

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        rows, columns = (round(side / self.stride) for side in pixels.shape[1:3])
        images = functional.interpolate(
            normalized(pixels), (14 * rows, 14 * columns), mode="bilinear"
        )
        states = self.model(images, output_hidden_states=True).hidden_states[3::3]
        tokens = torch.cat([self.model.layernorm(state[:, 1:]) for state in states], -1)
        return tokens.reshape(len(pixels), rows, columns, -1).half()


class Fine(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.coarse = nn.Sequential(
            nn.BatchNorm2d(1536, affine=False),
            nn.Dropout2d(0.2),
            *(conv_norm(1536, 1, 128), nn.ReLU(), conv_norm(128, 3), nn.ReLU()),
            nn.Conv2d(WIDTH, 48, 1),
        )
        self.fine = nn.Sequential(
            nn.PixelUnshuffle(4), conv_norm(48, 3, 32), nn.ReLU(), nn.Conv2d(32, 48, 1)
        )
        self.refine = nn.Sequential(nn.ReLU(), conv_norm(48, 3, 48), nn.ReLU())
        self.shared, self.own = nn.Conv2d(48, CLASSES, 1), nn.Conv2d(48, 4 * CLASSES, 1)

    def forward(self, pixels: torch.Tensor, features: torch.Tensor) -> torch.Tensor:
        fine = self.fine(normalized(pixels))
        x = self.refine(resize(self.coarse(features.permute(0, 3, 1, 2).float()), fine) + fine)
        blocks = self.shared(x).repeat_interleave(4, 1) + 0.3 * self.own(x)
        return functional.pixel_shuffle(blocks, 2)


def pooled_loss(logits: torch.Tensor, labels: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    truth = functional.avg_pool2d(torch.eye(CLASSES)[labels].permute(0, 3, 1, 2), 2)
    predicted = logits.softmax(1) * truth.sum(1, keepdim=True)
    both, true, drawn = (x.sum((0, 2, 3)) for x in (predicted * truth, truth, predicted))
    overlap = (1 - both / (true + drawn - both + 1)).mean()
    return functional.cross_entropy(logits, truth, weights) + overlap


class Muon(torch.optim.Optimizer):
    """The arithmetic of ours, as torch.optim.Muon takes no convolution's kernel."""

    @torch.no_grad()
    def step(self) -> None:
        for kernel in self.param_groups[0]["params"]:
            momentum = self.state[kernel].setdefault("momentum", torch.zeros_like(kernel))
            matrix = kernel.grad.add(momentum.mul_(0.9).add_(kernel.grad), alpha=0.9).flatten(1)
            gram = matrix @ matrix.T
            identity, squared_norm = torch.eye(len(gram)), gram.trace()
            gram, product = gram / squared_norm, identity * squared_norm.rsqrt()
            for _ in range(5):
                factor = torch.addmm(3.4445 * identity - 4.775 * gram, gram, gram, alpha=2.0315)
                gram, product = factor @ gram @ factor, product @ factor
            kernel.mul_(0.999).sub_((product @ matrix).view(kernel.shape), alpha=0.01)


def training_step(network: str) -> Callable:
    side, weights = 160 if network == "resnet" else 120, torch.rand(CLASSES)
    model = (ResNet() if network == "resnet" else Fine()).to(memory_format=torch.channels_last)
    pixels = torch.randint(256, (8, side, side, 3), dtype=torch.uint8)
    labels, features = torch.randint(CLASSES, (8, side, side)), torch.randn(8, 6, 6, 1536).half()
    for_muon, for_adam = [], []
    for name, weight in model.named_parameters():
        in_decoder = name.startswith(("coarse", "fine", "refine"))
        (for_muon if in_decoder and weight.ndim > 1 else for_adam).append(weight)
    optimizers = [torch.optim.AdamW(for_adam), *([Muon(for_muon, {})] if for_muon else [])]

    def step() -> None:
        model.zero_grad()
        if network == "resnet":
            functional.cross_entropy(model(pixels), labels, weights).backward()
        else:
            pooled_loss(model(pixels, features), labels, weights).backward()
        for optimizer in optimizers:
            optimizer.step()

    return step


def inference(network: str, arithmetic: str) -> Callable:
    """Gives labels and confidence, as our export does, or the teacher's features."""
    pixels = torch.randint(256, (1, 360, 480, 3), dtype=torch.uint8)
    model = (ResNet() if network == "resnet" else Fine()).to(memory_format=torch.channels_last)
    sizes = {"small": ("facebook/dinov2-small", 20), "teacher": ("facebook/dinov2-base", 12)}
    backbone = DINOv2(*sizes[network]).eval() if network in sizes else None
    model.eval()
    if arithmetic == "bf16":  # Once, as autocast would convert the weights at every call.
        backbone.bfloat16()

    def infer() -> object:
        with torch.inference_mode(), torch.autocast("cpu", enabled=arithmetic == "bf16"):
            if network == "teacher":
                return backbone(pixels)
            if network == "resnet":
                return model(pixels).softmax(1).max(1)
            logits = model(pixels, backbone(pixels).float())
            return functional.interpolate(logits, (360, 480), mode="bilinear").softmax(1).max(1)

    return infer


def main(kind: str, steps: int, threads: int) -> None:
    torch.set_num_threads(threads)
    network, work, arithmetic = f"{kind}:".split(":")[:3]
    run = training_step(network) if work == "step" else inference(network, arithmetic)
    for _ in sys.stdin:
        started = time.perf_counter()
        for _ in range(steps):
            run()
        print(time.perf_counter() - started, flush=True)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
