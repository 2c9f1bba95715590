"""`gnnmed sim run`"""

import typer

from gnnmed_sim import arguments

app = typer.Typer()


@app.command()
def run(
    study: arguments.StudyPath,
    cohorts: arguments.CohortPaths,
    out: arguments.Out,
    data: arguments.DataFolder = None,
    settings: arguments.Settings = None,
    seed: arguments.Seed = None,
    folds: arguments.Folds = None,
    leave_site_out: arguments.LeaveSiteOut = False,
    partition: arguments.PartitionKeys = None,
    fault: arguments.FaultKeys = None,
    skip_broken: arguments.SkipBroken = False,
    cache: arguments.CacheFolder = None,
) -> None:
    """Run a study on cohorts that are all on this machine."""
    from gnnmed_sim.census import rehearse_census
    from gnnmed_sim.faults import Faults
    from gnnmed_sim.outputs import prepare_out, summary, write_outputs

    scheme = arguments.chosen_folds(folds, leave_site_out)
    faults = arguments.chosen_keys(Faults, fault, "--fault")
    with arguments.chosen_rehearsal(
        study, cohorts, data, settings, partition, skip_broken, cache
    ) as rehearsal:
        prepare_out(rehearsal.study(), out)
        if rehearsal.study().census:
            rehearse_census(rehearsal, out, seed)
            return
        figures = write_outputs(rehearsal.run(folds=scheme, seed=seed, faults=faults), out)
    typer.echo(summary(figures, out))
