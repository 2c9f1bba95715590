"""A network's tensors in safetensors format."""

from collections.abc import Mapping

import torch
from safetensors.torch import save
from torch import Tensor


def tensor_bytes(tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> bytes:
    """Each is copied, since safetensors refuses two that share memory, as tied weights do."""
    apart = {name: t.clone(memory_format=torch.contiguous_format) for name, t in tensors.items()}
    return save(apart, metadata)
