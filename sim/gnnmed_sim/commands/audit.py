"""`gnnmed sim audit`"""

from typing import Annotated

import typer

from gnnmed.errors import StudyError
from gnnmed.terminal.console import listing, say
from gnnmed_sim import arguments

app = typer.Typer()


@app.command()
def audit(
    study: arguments.StudyPath,
    cohorts: arguments.CohortPaths,
    out: arguments.Out,
    guesses: Annotated[
        int, typer.Option(min=20, max=10**6, help="Canaries to guess. More give a sharper bound.")
    ] = 400,
    seed: arguments.Seed = None,
    data: arguments.DataFolder = None,
    settings: arguments.Settings = None,
    partition: arguments.PartitionKeys = None,
    skip_broken: arguments.SkipBroken = False,
    cache: arguments.CacheFolder = None,
) -> None:
    """Run a study and attack it, with its privacy on and off."""
    from gnnmed_sim.audit import verdict
    from gnnmed_sim.outputs import prepare_out, write_outputs

    with arguments.chosen_rehearsal(
        study, cohorts, data, settings, partition, skip_broken, cache
    ) as rehearsal:
        attacked = rehearsal.study()
        prepare_out(attacked, out)
        found = verdict.audit(
            attacked, rehearsal.built(attacked).patients, guesses=guesses, seed=seed
        )
        write_outputs(rehearsal.run(seed=seed), out, audit=found)
    listing(
        [
            {
                "privacy": name,
                "epsilon at least": attacks.canaries.epsilon,
                "membership AUC": attacks.membership.auc,
                "found at 1 %": attacks.membership.true_positives,
                "graph rebuilt": attacks.reconstruction,
            }
            for name, attacks in (("on", found.private), ("off", found.off))
        ]
    )
    say(f"Report: {out / 'report.html'}")
    if not found.passed:
        raise StudyError(f"The canary attack did better than ε = {found.claimed:g} allows.")
    say(f"No attack contradicted ε = {found.claimed:g}.")
