"""Long studies and wide ones, on tiny synthetic cohorts.

python benchmarks/soak.py rounds   # 2,000 rounds, with ledgers and checkpoints on disk
python benchmarks/soak.py sites    # 1,000 simulated sites, with at most 256 open files
"""

import argparse
import resource
import sys
import tempfile
import time
from pathlib import Path

import psutil

from gnnmed_client.door import Door
from gnnmed_client.ledger import Ledger
from gnnmed_server.attendance import Watch
from gnnmed_server.federation import Federation
from gnnmed_server.journal import Journal
from gnnmed_server.procedure import conduct
from gnnmed_sim.consortium import Consortium
from gnnmed_sim.rehearsal import Rehearsal
from gnnmed_sim.simulation import without_extras
from gnnmed_sim.synthetic import Synthesis, synthesise

MOST_GROWTH = 16
"""MiB, after the first tenth of the rounds. Each ledger's page cache may take two."""


def usage(label):
    process = psutil.Process()
    memory = process.memory_info().rss / 2**20
    seconds = time.process_time()
    print(f"{label:<14}{memory:8.1f} MiB {process.num_fds():5} open files {seconds:7.1f} CPU s")
    return memory


def on_disk(site, ledger, masker, folder, *, random):
    ledger.copy_to(ledger.path)
    stored = Ledger(ledger.path)
    stored.rows("PRAGMA journal_mode = WAL")
    return Door(site, stored, masker, folder, random=random)


def rounds(study, patients, folder):
    steps, memory = study.training.steps, []

    def asking(number, query):
        if number % (steps // 10) == 0:
            memory.append(usage(f"round {number}"))

    with Consortium(study, patients, door=on_disk) as run:
        journal, watch = Journal(folder / "journal"), Watch(asking=asking)
        outcome = conduct(Federation(run.grid, run.agreement, journal=journal, watch=watch), seed=0)
        print(f"ε = {run.epsilon():.6g}; growth {max(memory) - memory[0]:.1f} MiB")
    if max(memory) - memory[0] > MOST_GROWTH:
        sys.exit("Memory is not flat.")
    return outcome


def sites(study, patients, folder):
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    with Consortium(without_extras(study), patients) as run:
        usage(f"{len(run.doors)} approved")
        outcome = run.run()
        usage("finished")
    return outcome


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["rounds", "sites"])
    parser.add_argument("--rounds", type=int, default=2000)
    parser.add_argument("--sites", type=int, default=1000)
    options = parser.parse_args()
    trial, count, each, steps = {
        "rounds": (rounds, 3, 6, options.rounds),
        "sites": (sites, options.sites, 1, 1),
    }[options.kind]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        tiny = Synthesis(sites=count, patients=count * each, regions=5, points=12, planted=2)
        synthesise(tiny, folder)
        with Rehearsal(folder / "study.toml", folder / "cohort.toml") as rehearsal:
            study = rehearsal.study({"training.steps": steps})
            patients = rehearsal.built(study).patients
            usage("built")
            released = trial(study, patients, folder).released
    print(f"{released['rounds']} rounds, {len(released['lost_rounds'])} lost")
    sys.exit(bool(released["lost_rounds"]))


if __name__ == "__main__":
    main()
