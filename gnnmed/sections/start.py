"""The `[start]` table: a study that goes on from an earlier study's model, or only tests it."""

from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gnnmed import plugins
from gnnmed.errors import InputError
from gnnmed.options import Options
from gnnmed.public_file import PublicFile

if TYPE_CHECKING:
    from gnnmed.storage.model_file import SavedModel
    from gnnmed.study import Study

_KEPT = ("graph", "target", "model", "split")
_KEPT_IF_FROZEN = ("variables", "adaptation", "uncertainty")


class Start(Options):
    model: PublicFile
    """Every site gets this file with the study."""
    frozen: bool = False
    """Evaluate the model as it is, and train nothing."""

    @property
    def earlier(self) -> "SavedModel":
        return _load(self.model.path, self.model.sha256)

    @property
    def inherited(self) -> dict[str, Any]:
        """The tables that a study takes from the earlier one unless it has its own."""
        return {name: getattr(self.earlier.study, name) for name in _KEPT + _KEPT_IF_FROZEN}

    def check(self, study: "Study") -> None:
        """Raise a `ValueError` if the study would misuse the earlier model."""
        if self.earlier.guarantee.get("local"):
            raise ValueError(
                f"{self.model.name} was adapted to one site's records without noise, and must "
                "stay at that site. Start from the model that the study released."
            )
        kept = {*_KEPT, *(_KEPT_IF_FROZEN if self.frozen else ())}
        ours, theirs = (
            s.model_dump(mode="json", include=kept) for s in (study, self.earlier.study)
        )
        if changed := [f"[{name}]" for name in sorted(kept) if ours[name] != theirs[name]]:
            raise ValueError(
                f"A study that starts from {self.model.name} keeps its {' and '.join(changed)}, "
                "so that the weights fit and no training patient is tested. Leave the table out."
            )
        if study.uncertainty.ensemble != (size := self.earlier.study.uncertainty.ensemble):
            raise ValueError(f"Set uncertainty.ensemble = {size}, as in {self.model.name}.")
        if trained := set(study.consortium.test_only) & set(self.earlier.network.site.known):
            raise ValueError(
                f'"{min(trained)}" trained {self.model.name}, so only its test patients can test '
                "it. Remove it from consortium.test_only."
            )


@lru_cache(maxsize=4)
def _load(path: Path, digest: str) -> "SavedModel":
    from gnnmed.storage.model_file import (
        load_model,  # A model file holds a study, which may hold this.
    )

    try:
        return load_model(path, plugins.allowed())
    except InputError as error:
        raise ValueError(str(error)) from None
