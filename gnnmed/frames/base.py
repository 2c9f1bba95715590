"""What every frame provides."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gnnmed.registry import import_all

_frames: dict[str, type["Frame"]] = {}


@dataclass(frozen=True, kw_only=True, eq=False)
class Frame:
    """Travels with a sparse case as `frame`. A batch has a list of them, one for each case.

    A field is a tensor, or something that JSON can hold.
    """

    def __init_subclass__(cls) -> None:
        _frames[cls.__name__] = cls

    @property
    def nbytes(self) -> int:
        return sum(value.nbytes for value in vars(self).values() if isinstance(value, Tensor))

    def stored(self) -> dict[str, Tensor]:
        tensors = {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}
        rest = {name: value for name, value in vars(self).items() if name not in tensors}
        text = bytearray(json.dumps([type(self).__name__, rest]).encode())
        return {**tensors, "json": torch.frombuffer(text, dtype=torch.uint8)}

    @staticmethod
    def restored(stored: Mapping[str, Tensor]) -> "Frame":
        import_all("gnnmed.frames")
        tensors = dict(stored)
        kind, rest = json.loads(tensors.pop("json").numpy().tobytes())
        return _frames[kind](**tensors, **rest)


class LabelMap(NamedTuple):
    labels: NDArray[np.signedinteger]
    uncertainty: NDArray[np.float32] | None
    """The entropy of the classes' probabilities, as a share of its largest possible value."""


@dataclass(frozen=True, kw_only=True, eq=False)
class LabelFrame(Frame, ABC):
    """A frame whose elements, the voxels or vertices of the original file, each have a class."""

    truth: Tensor | None = None
    """For each element, a position in `names`, or −1 where it has no label."""
    names: Sequence[str] = ()
    """What the label file calls its labels, until a task turns them into the study's classes."""

    @abstractmethod
    def counts(self, classes: int) -> Tensor:
        """[nodes, classes]: how much of each node truly belongs to each class."""

    @abstractmethod
    def spread(self, chances: NDArray[np.float32]) -> Iterator[NDArray[np.float32]]:
        """From [nodes, classes] probabilities to each class's probability at every element."""

    @abstractmethod
    def border(self, region: NDArray[np.bool_]) -> NDArray[np.float64]:
        """[points, dimensions]: where a region's outermost elements are, in millimetres."""

    @abstractmethod
    def size(self, region: NDArray[np.bool_]) -> float:
        """A region's volume or area."""

    @abstractmethod
    def files(self, found: LabelMap, classes: Sequence[str]) -> dict[str, bytes]:
        """Labels and uncertainty with the original geometry, and an overlay, by file suffix."""

    def decode(self, chances: Tensor) -> LabelMap:
        return label_map(self.spread(chances.detach().float().cpu().numpy()))


def label_map(chances: Iterator[NDArray[np.float32]]) -> LabelMap:
    """Takes one class at a time, since all of a large volume's together would fill the memory."""

    def surprise(chance: NDArray[np.float32]) -> NDArray[np.float32]:
        return -chance * np.log(np.maximum(chance, 1e-12))

    best = next(chances)
    labels, entropy, classes = np.zeros(best.shape, np.int16), surprise(best), 1
    for chance in chances:
        labels[chance > best] = classes
        best = np.maximum(best, chance)
        entropy += surprise(chance)
        classes += 1
    return LabelMap(labels, np.clip(entropy / np.float32(np.log(classes)), 0, 1))
