"""Things that a study picks by `kind`. Adding one takes one new file in its package."""

import pkgutil
from collections.abc import Callable, Iterator
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from pydantic import ValidationInfo, create_model

from gnnmed import plugins
from gnnmed.errors import nearest
from gnnmed.options import Options, parts_of


class Kind(Options):
    """Options that also do the work they describe. A subclass gives `kind` its name."""

    plugin: ClassVar[bool] = False
    """Whether the code comes from outside gnnmed."""

    kind: str


K = TypeVar("K", bound=Kind)
C = TypeVar("C", bound=type[Kind])


@cache
def import_all(package: str) -> None:
    for module in pkgutil.iter_modules(import_module(package).__path__, f"{package}."):
        import_module(module.name)


class Registry(Generic[K]):
    """The kinds of one package, and the plug-ins of the entry-point group of the same name."""

    def __init__(
        self,
        package: str,
        *,
        default: str | None = None,
        base: type | None = None,
        adopt: Callable[[Any], Any] = lambda found: found,
    ) -> None:
        """A plug-in is a subclass of `base`, or what `adopt` makes into one. None bars them."""
        self._package, self._default, self._base, self._adopt = package, default, base, adopt
        self._kinds: dict[str, Any] = {}
        self._plugins: dict[str, Any] = {}

    def register(self, cls: C) -> C:
        kind: type[Kind] = cls
        self._kinds[kind.model_fields["kind"].default] = cls
        return cls

    def kinds(self) -> dict[str, type[K]]:
        """Those that come with gnnmed."""
        import_all(self._package)
        return dict(sorted(self._kinds.items()))

    def parse(self, data: Any, info: ValidationInfo) -> Any:
        """Turn a study's table into the class that its `kind` names."""
        if not isinstance(data, dict):
            return data
        kinds = self.kinds()
        name = data.get("kind", self._default)
        if not isinstance(name, str):
            raise ValueError(f'The key "kind" is required, as text. Valid: {", ".join(kinds)}.')
        found = kinds.get(name) or self._plugin(name, info.context or {})
        return found.model_validate(data, context=info.context)

    def _plugin(self, name: str, context: dict[str, Any]) -> Any:
        if self._base and plugins.names_a_file(name):
            if context.get("run_files"):
                self._keep(name, plugins.load_from_file(name, [*context["folders"], Path()]))
            if name not in self._plugins:
                raise ValueError(
                    f'"{name}" names a file of code, which only the simulator runs. Install it as '
                    f'a plug-in, with an entry point in the group "{self._package}".'
                )
        elif name not in self._plugins:
            entries = plugins.installed(self._package) if self._base else {}
            if name not in entries:
                known = [*self._kinds, *entries]
                raise ValueError(f'Unknown kind "{name}". {nearest(name, sorted(known))}')
            plugins.require_allowed(name)
            self._keep(name, plugins.load_installed(entries[name]))
        plugins.require_allowed(name)
        return self._plugins[name]

    def _keep(self, name: str, found: Any) -> None:
        assert self._base
        cls = self._adopt(found)
        if not (isinstance(cls, type) and issubclass(cls, self._base)):
            wanted = f"{self._base.__module__}.{self._base.__name__}"
            raise ValueError(f'The plug-in "{name}" is not a subclass of {wanted}.')
        if missing := getattr(cls, "__abstractmethods__", None):
            raise ValueError(f'The plug-in "{name}" does not define {", ".join(sorted(missing))}.')
        self._plugins[name] = create_model(cls.__name__, __base__=cls, kind=(str, name))
        self._plugins[name].plugin = True


def plugins_in(value: object) -> Iterator[Kind]:
    """Every plug-in that a study, or a part of one, would run."""
    return (part for part in parts_of(value, Kind) if part.plugin)
