"""`gnnmed site adapt`. It needs a model file, and no membership of a site."""

from collections.abc import Collection
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from gnnmed.errors import InputError
from gnnmed.terminal.console import plain
from gnnmed.terminal.stopping import stoppable
from gnnmed_client.arguments import OwnSite, Plugins
from gnnmed_client.commands.predict import DataFolder, ModelPath, SkipBroken, Sources

app = typer.Typer()


class Method(StrEnum):
    UNLABELLED = "unlabelled"
    FINE_TUNE = "fine-tune"
    MIXTURE = "mixture"


@app.command()
@stoppable()
def adapt(
    model_file: ModelPath,
    sources: Sources,
    out: Annotated[Path, Option(dir_okay=False, help="The model file to write.")],
    method: Annotated[Method, Option(help="The last two need labels.")] = Method.UNLABELLED,
    centre: Annotated[
        bool, Option("--centre", help="Remove the site's mean, even where it may be case mix.")
    ] = False,
    data: DataFolder = None,
    skip_broken: SkipBroken = False,
    plugins: Plugins = None,
    home: OwnSite = None,
) -> None:
    """Fit a model to this site's own records. It costs no budget, and the result stays here."""
    from gnnmed.adaptation import local, personal
    from gnnmed.adaptation.site import ANY_SITE
    from gnnmed.patients import by_site
    from gnnmed.storage.model_file import SavedModel, save_model
    from gnnmed_client.house_rules import house_rules

    rules = house_rules(home, plugins or ())
    model = rules.predictor(model_file)
    if out.exists() and out.samefile(model_file):
        raise InputError("This is the model to adapt.", file=out, mend="Give --out another name.")
    if out.exists() and not _is_adapted(out, rules.plugins):
        rule = "This file is not an adapted model, and would be replaced."
        raise InputError(rule, file=out, mend="Give --out another name.")
    patients = model.read(*sources, data=data, skip_broken=skip_broken)
    if len(sites := by_site(patients)) > 1:
        rule = f"These patients are from {len(sites)} sites, and a model is adapted to one."
        raise InputError(rule, file=sources[0], mend="Choose it with `only` in the cohort file.")
    if len(patients) < local.LEAST_PATIENTS:
        rule = f"Adapting takes {local.LEAST_PATIENTS} patients or more, not {len(patients)}."
        raise InputError(rule, file=sources[0], mend="Use the model as it is.")

    network = model.network
    correction = local.estimate(network, patients, centre=centre)
    network.site.known = {ANY_SITE: correction}
    lines = [
        f"Features are {'moved to' if 'shift' in correction else 'not moved to'} the consortium's "
        f"centre, from {len(patients)} patients."
    ]
    if "shift" not in correction and model.study.graph.scaling != "none":
        lines.append("A difference here may be one of patients. If it is not, pass --centre.")
    if method != Method.UNLABELLED:
        tuning = method == Method.FINE_TUNE
        network, choice, (before, after) = (personal.fine_tune if tuning else personal.mixture)(
            network, patients
        )
        chosen = f"{choice:g} steps" if tuning else f"a weight of {choice:g} for the local model"
        lines.append(f"Cross-validation chose {chosen}: loss {before:.3f} → {after:.3f}.")

    out.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    save_model(out, SavedModel(model.study, network, model.guarantee | local.NO_GUARANTEE))
    lines.append(f"Wrote {out}. It has no privacy guarantee: keep it at this site.")
    for line in [*dict.fromkeys(n for n in model.notes if "site adapt" not in n), *lines]:
        typer.echo(plain(line))


def _is_adapted(path: Path, plugins: Collection[str]) -> bool:
    from gnnmed.storage.model_file import load_model

    try:
        return bool(load_model(path, plugins).guarantee.get("local"))
    except InputError:
        return False
