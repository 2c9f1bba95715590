"""`gnnmed sim run`"""

import typer

from gnnmed_sim.arguments import (
    CohortPaths,
    DataFolder,
    Folds,
    LeaveSiteOut,
    Out,
    Seed,
    Settings,
    SkipBroken,
    StudyPath,
    chosen_folds,
)

app = typer.Typer()


@app.command()
def run(
    study_file: StudyPath,
    cohorts: CohortPaths,
    out: Out,
    data: DataFolder = None,
    settings: Settings = None,
    seed: Seed = None,
    folds: Folds = None,
    leave_site_out: LeaveSiteOut = False,
    skip_broken: SkipBroken = False,
) -> None:
    """Run a study on cohorts that are all on this machine."""
    from gnnmed.study import load_study
    from gnnmed_sim.outputs import summary, write_outputs
    from gnnmed_sim.simulation import built_cohorts, simulate

    scheme = chosen_folds(folds, leave_site_out)
    study = load_study(study_file, data=data, settings=settings or [], run_files=True)
    out.mkdir(parents=True, exist_ok=True)
    with built_cohorts(study, cohorts, data=data, skip_broken=skip_broken) as built:
        figures = write_outputs(simulate(study, built, folds=scheme, seed=seed), out)
    typer.echo(summary(figures, out))
