"""A frozen ResNet (He et al. 2016), run from weights with the names that timm and torchvision use.

It is public and never trained, and its normalisation uses stored statistics, so no image touches
another's features.
"""

from itertools import count, takewhile
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional

from gnnmed.errors import InputError

_MEAN, _SPREAD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


class ResNet:
    def __init__(self, path: Path, stages: int) -> None:
        self._stages = stages
        try:
            self._weights = {name: value.float() for name, value in load_file(path).items()}
            self.width = len(self(torch.zeros(3, 32, 32)))
        except (SafetensorError, KeyError, RuntimeError, IndexError) as error:
            rule = f"This is not a ResNet of {stages} stages in safetensors form: {error!r}."
            mend = "Use the model.safetensors of, say, timm/resnet18.a1_in1k."
            raise InputError(rule, file=path, mend=mend) from None

    @torch.no_grad()
    def __call__(self, image: Tensor) -> Tensor:
        """[3, height, width] from 0 to 1 → [channels, fewer, fewer]"""
        x = self._convolve(((image - _MEAN) / _SPREAD)[None], "conv1", "bn1", 2).relu()
        x = functional.max_pool2d(x, 3, 2, 1)
        for stage in range(1, self._stages + 1):
            x = self._block(x, f"layer{stage}.0", 2 if stage > 1 else 1)
            rest = (f"layer{stage}.{at}" for at in count(1))
            for block in takewhile(lambda name: f"{name}.conv1.weight" in self._weights, rest):
                x = self._block(x, block, 1)
        return x[0]

    def _block(self, x: Tensor, name: str, stride: int) -> Tensor:
        depth = 3 if f"{name}.conv3.weight" in self._weights else 2
        path = x
        for at in range(1, depth + 1):
            step = stride if at == depth - 1 else 1
            path = self._convolve(path, f"{name}.conv{at}", f"{name}.bn{at}", step)
            path = path.relu() if at < depth else path
        if f"{name}.downsample.0.weight" in self._weights:
            x = self._convolve(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return (x + path).relu()

    def _convolve(self, x: Tensor, convolution: str, norm: str, stride: int) -> Tensor:
        kernel = self._weights[f"{convolution}.weight"]
        x = functional.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        parts = ("running_mean", "running_var", "weight", "bias")
        mean, variance, gain, bias = (self._weights[f"{norm}.{part}"] for part in parts)
        return functional.batch_norm(x, mean, variance, gain, bias)
