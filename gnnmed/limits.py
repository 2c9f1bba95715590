"""How large a study may be. Reading one enforces it, so every party refuses the same studies."""

import gc
import math
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch.overrides import TorchFunctionMode

if TYPE_CHECKING:
    from gnnmed.study import Study

MOST_VALUES = 60_000_000
"""In a network, and in a release. At eight bytes each, they fit in one message of the link."""
MOST_CASE_VALUES = 1 << 26

_FACTORIES = {torch.empty, torch.zeros, torch.ones, torch.full, torch.rand, torch.randn, torch.eye}
_SMALLER = "Use a smaller model, ensemble or graph, or fewer classes."


class Capped(TorchFunctionMode):
    """In this block, a tensor that would take those made in it past the limit is never made."""

    def __init__(self) -> None:
        super().__init__()
        self._made: list[tuple[weakref.ref, int]] = []
        self._total = 0

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Any,
        arguments: Sequence[Any] = (),
        keywords: Mapping[str, Any] | None = None,
    ) -> Any:
        keywords = keywords or {}
        if function not in _FACTORIES:
            return function(*arguments, **keywords)
        shape = keywords.get("size", arguments)
        shape = shape[0] if shape and isinstance(shape[0], Sequence) else shape
        values = shape[0] * shape[-1] if function is torch.eye else math.prod(shape)
        if self._total + values > MOST_VALUES:
            gc.collect()
            self._total = sum(size for storage, size in self._made if storage() is not None)
        if (needed := self._total + values) > MOST_VALUES:
            raise _past(f"The model and its state would hold {needed:,} values or more", _SMALLER)
        tensor = function(*arguments, **keywords)
        self._made.append((weakref.ref(tensor.untyped_storage()), values))
        self._total += values
        return tensor


def check_size(study: "Study") -> None:
    """Raise a `ValueError` for a study past a limit. Call it within `Capped`."""
    from gnnmed.network import Network  # Both are made from a study.
    from gnnmed.queries.base import queries

    if (values := math.prod(study.layout.shape)) > MOST_CASE_VALUES:
        mend = "Use fewer nodes, steps or features."
        raise _past(f"One graph would hold {values:,} values", mend, MOST_CASE_VALUES)
    with torch.random.fork_rng(devices=[]):
        network = Network(study)
    if (values := sum(part.numel() for part in network.state_dict().values())) > MOST_VALUES:
        raise _past(f"The model and its state would hold {values:,} values", _SMALLER)
    for name, query in queries().items():
        if query.claim(study) and (values := query(study, network).size) > MOST_VALUES:
            mend = "Use fewer classes, categories, subgroups or covariates."
            raise _past(f'The release "{name}" would hold {values:,} values', mend)


def _past(what: str, mend: str, limit: int | None = None) -> ValueError:
    return ValueError(f"{what}, and the limit is {limit or MOST_VALUES:,}. {mend}")
