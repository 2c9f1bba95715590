"""How long each command and each call from Python takes on synthetic cohorts of several sizes.

    python benchmarks/commands.py [--patients 100 1000 10000] [--only sim site python link]

Each command is a new process, with default settings and three sites. The cohort has 60 regions, and
no default was chosen on it. A study takes more rounds when it has more patients to learn from, so
the rows with `training.steps=20` are those that show how the cost of the same work grows.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from gnnmed.link.wire import OVER
from gnnmed_sim.processes import COORDINATOR, LocalFederation, until

SITES = ["site1", "site2", "site3"]
STEPS = ["--set", "training.steps=20"]


class Stopwatch:
    """Seconds by row, and then by the number of patients."""

    def __init__(self):
        self.seconds, self.patients = defaultdict(dict), 0

    def time(self, row, work, *arguments):
        start = time.perf_counter()
        result = work(*arguments)
        self.seconds[row][self.patients] = seconds = time.perf_counter() - start
        print(f"{self.patients:>6} {seconds:7.2f} s  {row}", file=sys.stderr, flush=True)
        return result

    def command(self, row, *arguments):
        self.time(f"`{row}`", gnnmed, *row.split(), *arguments)


def gnnmed(*arguments):
    done = subprocess.run(
        [sys.executable, "-P", "-m", "gnnmed", *map(str, arguments)], capture_output=True, text=True
    )
    if done.returncode:
        raise SystemExit(done.stdout + done.stderr)


def simulator(watch, study, cohort):
    watch.command("--help")
    watch.command("models")
    watch.command("sim plan", "--sizes", ",".join([str(watch.patients // 3)] * 3))
    for at, row in enumerate(
        (
            f"sim run {' '.join(STEPS)}",
            "sim run --folds 5",
            "sim compare",
            "sim sweep --grid privacy.epsilon=1,8",
            "sim audit",
        )
    ):
        watch.command(row, study, cohort, "--out", f"out{at}")


def at_a_site(watch, study, cohort):
    model = "run/model.safetensors"
    watch.command("site check", cohort, "--study", study)
    watch.command("site predict", model, cohort, "--out", "predictions")
    watch.command("site explain", model, cohort, "--out", "explanations")
    one_site = cohort.with_name("one.toml")
    one_site.write_text(cohort.read_text() + 'only = { site = ["site1"] }\n')
    watch.command("site adapt", model, one_site, "--out", "adapted.safetensors")


def from_python(watch, study, cohort):
    """In this process, so without the time that a command takes to start."""
    from gnnmed.predictor import Predictor
    from gnnmed_sim.api import Rehearsal, write_outputs

    with Rehearsal(study, cohort) as rehearsal:
        watch.time("`Rehearsal.built`", rehearsal.built, rehearsal.study())
        simulation = watch.time("`Rehearsal.run`", rehearsal.run)
        watch.time("`write_outputs`", write_outputs, simulation, "outputs")
    model = Predictor("run/model.safetensors")
    patients = watch.time("`Predictor.read`", model.read, cohort)
    for call in (model.predict, model.evaluate, model.explain):
        watch.time(f"`Predictor.{call.__name__}`", call, patients)


def over_the_link(watch, study, cohort):
    with LocalFederation(Path("federation"), SITES) as run:

        def ask(party, *arguments):
            row = " ".join(run.arguments(party, arguments[0])[:2])
            return watch.time(f"`{row}`", run.do, party, *arguments)

        run.found()
        run.set_policy(smallest_cohort=1)
        run.share_out(cohort, {site: [site] for site in SITES})
        run.start(*SITES)
        until(lambda: all(site["connected"] for site in run.ask(COORDINATOR, "sites")), pause=1)
        digest = watch.time("`server submit`", run.submit, study, *STEPS)
        run.approve(digest, SITES[1:])
        watch.time("`site approve`", run.approve, digest, SITES[:1])
        over = lambda: run.status(digest)["state"] in OVER  # noqa: E731
        watch.time("A study of 20 steps over the link", until, over, 3600, 1)
        ask(COORDINATOR, "report", digest, "--out", "report")
        for listing in ("status", "sites", "log", "health"):
            ask(COORDINATOR, listing)
        for listing in ("status", "studies", "budget", "log", "health", "verify"):
            ask(SITES[0], listing)
        ask(SITES[0], "report", digest, "--out", "site.html")
        ask(SITES[0], "audit-pack", "pack.zip")
        ask(SITES[0], "withdraw", "p00001")


GROUPS = {"sim": simulator, "site": at_a_site, "python": from_python, "link": over_the_link}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--patients", nargs="+", type=int, default=[100, 1000, 10_000])
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=list(GROUPS))
    options, watch = parser.parse_args(), Stopwatch()
    for watch.patients in options.patients:
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            files = Path(folder, "data/study.toml"), Path(folder, "data/cohort.toml")
            shape = "--sites", 3, "--regions", 60, "--patients", watch.patients, "--seed", 7
            watch.command("sim synth", *shape, "--out", "data")
            watch.command("sim run", *files, "--out", "run")
            for group in options.only:
                GROUPS[group](watch, *files)
    print(f"| Seconds | {' | '.join(f'{count:,} patients' for count in options.patients)} |")
    print("|---" * (1 + len(options.patients)) + "|")
    for row, seconds in watch.seconds.items():
        print(f"| {row} | {' | '.join(f'{each:.1f}' for each in seconds.values())} |")


if __name__ == "__main__":
    main()
