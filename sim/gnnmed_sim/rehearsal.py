"""A study with its cohorts, ready to be run, swept, compared and audited."""

import json
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from gnnmed.building import Built
from gnnmed.cache import Cache
from gnnmed.errors import InputError
from gnnmed.options import validate
from gnnmed.records.partition import Partition
from gnnmed.study import Study, load_study
from gnnmed_sim.faults import NO_FAULTS, Faults
from gnnmed_sim.folds import Folds
from gnnmed_sim.simulation import Simulation, built_cohorts, simulate

Settings = Mapping[str, Any] | Sequence[str]
"""Keys of the study with their values, or the same as `KEY=VALUE` text."""


def as_text(settings: Settings) -> list[str]:
    if isinstance(settings, Mapping):
        return [f"{key}={_toml(value, key)}" for key, value in settings.items()]
    return [settings] if isinstance(settings, str) else list(settings)


def _toml(value: Any, key: str) -> str:
    match value.tolist() if hasattr(value, "tolist") else value:
        case bool() as flag:
            return str(flag).lower()
        case int() | float() as number:
            return repr(number)
        case str() | Path() as text:
            return json.dumps(str(text), ensure_ascii=False)
        case Mapping() as table:
            pairs = (f"{_toml(str(k), key)} = {_toml(v, key)}" for k, v in table.items())
            return f"{{{', '.join(pairs)}}}"
        case Sequence() as values:
            return f"[{', '.join(_toml(each, key) for each in values)}]"
    raise InputError(f"A study cannot hold {value!r}.", place=key, mend="Leave the key out.")


class Rehearsal:
    """Use it in a `with` block. Graphs are built once, and deleted when the block ends."""

    def __init__(
        self,
        study: Path | str,
        *cohorts: Path | str,
        data: Path | str | None = None,
        settings: Settings = (),
        partition: Partition | None = None,
        skip_broken: bool = False,
        cache: Path | str | None = None,
    ) -> None:
        if not cohorts:
            raise InputError("There is no cohort.", mend="Name a cohort file after the study.")
        self.path, self.settings = Path(study), as_text(settings)
        self.data = None if data is None else Path(data)
        self._cohorts = [Path(cohort) for cohort in cohorts]
        self._partition = validate(Partition, partition, file="partition") if partition else None
        self._skip_broken = skip_broken
        self._cache = None if cache is None else Cache(Path(cache))
        self._built: dict[str, Built] = {}
        self._stack = ExitStack()

    def study(self, settings: Settings = ()) -> Study:
        laid = [*self.settings, *as_text(settings)]
        return load_study(self.path, data=self.data, settings=laid, run_files=True)

    def built(self, study: Study) -> Built:
        recipe = study.graph_recipe
        if recipe not in self._built:
            building = built_cohorts(
                study,
                self._cohorts,
                data=self.data,
                skip_broken=self._skip_broken,
                sites=self._partition,
                cache=self._cache,
            )
            self._built[recipe] = self._stack.enter_context(building)
        return self._built[recipe]

    def run(
        self,
        settings: Settings = (),
        *,
        folds: Folds = None,
        seed: int | None = None,
        faults: Faults = NO_FAULTS,
    ) -> Simulation:
        study, faults = self.study(settings), validate(Faults, faults, file="faults")
        return simulate(study, self.built(study), folds=folds, seed=seed, faults=faults)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._built.clear()
        self._stack.close()
