"""PyTorch's own functions in terms of the sigmoid, which on some processors is ten times faster."""

from torch import Tensor


def tanh(x: Tensor) -> Tensor:
    return 2 * (2 * x).sigmoid_() - 1


def gate(content: Tensor, opening: Tensor) -> Tensor:
    """content ⊙ σ(opening). The sigmoid of a narrow slice is vectorised only once it is copied."""
    return content * opening.contiguous().sigmoid()
