"""Every table that a resolved study can hold, by a name that no renaming of classes changes."""

from typing import get_args

from gnnmed.agreement import Agreement
from gnnmed.graphs.base import builders
from gnnmed.models.base import architectures
from gnnmed.options import Options
from gnnmed.registry import Kind
from gnnmed.strategies.base import strategies
from gnnmed.tasks.base import tasks

REGISTRIES = {"graph": builders, "model": architectures, "strategy": strategies, "target": tasks}


def tables():
    found = {}

    def visit(place, kind):
        if isinstance(kind, type) and issubclass(kind, Options):
            found[place] = kind
            for key, field in zip(kind.known_keys(), kind.model_fields.values(), strict=True):
                within(f"{place}.{key}", field.annotation)

    def within(place, annotation):
        if not (isinstance(annotation, type) and issubclass(annotation, Kind)):
            visit(place, annotation)
        for inner in get_args(annotation):
            within(place, inner)

    visit("agreement", Agreement)
    for table, registry in REGISTRIES.items():
        for name, kind in registry.kinds().items():
            visit(f"{table}[{name}]", kind)
    return found


def keys_text():
    rows = ([place, *sorted(kind.known_keys())] for place, kind in sorted(tables().items()))
    return "".join(" ".join(row) + "\n" for row in rows)
