"""A census in the simulator. It trains nothing, so it leaves only its table."""

from pathlib import Path

from gnnmed.report.census import write_census
from gnnmed.terminal.console import listing, say
from gnnmed_sim.consortium import Consortium
from gnnmed_sim.outputs import SIMULATED
from gnnmed_sim.rehearsal import Rehearsal


def rehearse_census(rehearsal: Rehearsal, out: Path, seed: int | None) -> None:
    study = rehearsal.study()
    with Consortium(study, rehearsal.built(study).patients, seed=seed) as consortium:
        listing(write_census(out, SIMULATED, study, consortium.run().released))
    say(f"Wrote {out / 'report.html'}.")
