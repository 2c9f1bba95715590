"""What a site asks of work that never leaves it: only its plug-ins, and no withdrawn patient."""

from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from gnnmed.errors import InputError
from gnnmed_client.arguments import HOME
from gnnmed_client.site import Site

if TYPE_CHECKING:
    from gnnmed.cohort import Withdrawn
    from gnnmed.predictor import Predictor, Source


class HouseRules(NamedTuple):
    plugins: Collection[str]
    withdrawn: "Withdrawn | None"
    notes: list[str]

    def predictor(self, model: "Source") -> "Predictor":
        from gnnmed.predictor import Predictor

        predictor = Predictor(model, plugins=self.plugins, withdrawn=self.withdrawn)
        predictor.notes += self.notes
        return predictor


def house_rules(home: Path | None = None, plugins: Collection[str] = ()) -> HouseRules:
    """Those of the site in `home`, or in the usual folder. `plugins` count only with no site."""
    if home is None and not (HOME.expanduser() / "site.json").exists():
        note = "No site's folder is named (--home), so no withdrawal is known."
        return HouseRules(plugins, None, [note])
    site = Site(home or HOME)
    if barred := set(plugins) - set(site.policy.plugins):
        rule = f"The site's policy does not allow the plug-in {min(barred)}."
        mend = "If you have checked its code, add it to plugins."
        raise InputError(rule, file=site.folder / "policy.toml", mend=mend)
    if lost := site.lost_withdrawals():
        raise lost
    return HouseRules(site.policy.plugins, site.ledger.has_withdrawn, [])
