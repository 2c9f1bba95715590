"""Things that a study picks by `kind`. Adding one takes one new file in its package."""

import pkgutil
from functools import cache
from importlib import import_module
from typing import Any, Generic, TypeVar

from pydantic import ValidationInfo

from gnnmed.errors import nearest
from gnnmed.options import Options


class Kind(Options):
    """Options that also do the work they describe. A subclass gives `kind` its name."""

    kind: str


K = TypeVar("K", bound=Kind)
C = TypeVar("C", bound=type[Kind])


@cache
def import_all(package: str) -> None:
    for module in pkgutil.iter_modules(import_module(package).__path__, f"{package}."):
        import_module(module.name)


class Registry(Generic[K]):
    def __init__(self, package: str, *, default: str | None = None) -> None:
        self._package, self._default = package, default
        self._kinds: dict[str, Any] = {}

    def register(self, cls: C) -> C:
        kind: type[Kind] = cls
        self._kinds[kind.model_fields["kind"].default] = cls
        return cls

    def kinds(self) -> dict[str, type[K]]:
        import_all(self._package)
        return dict(sorted(self._kinds.items()))

    def parse(self, data: Any, info: ValidationInfo) -> Any:
        """Turn a study's table into the registered class that its `kind` names."""
        if not isinstance(data, dict):
            return data
        kinds = self.kinds()
        name = data.get("kind", self._default)
        if name is None:
            raise ValueError(f'The key "kind" is required. Valid: {", ".join(kinds)}.')
        if not isinstance(name, str) or name not in kinds:
            raise ValueError(f'Unknown kind "{name}". {nearest(name, kinds)}')
        return kinds[name].model_validate(data, context=info.context)
