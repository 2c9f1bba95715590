"""How long a training round takes between real processes, over TLS on loopback.

    python benchmarks/link.py stock   three sites: gnnmed's link beside stock SuperNodes
    python benchmarks/link.py wide    20 sites and 100,000 weights
    python benchmarks/link.py large   three sites and a model of 100 MB

A round is a roll call and a release, with noise, masks, ledgers and the checkpoint. Sites have few
patients, so that the time is the federation's and not the model's.
"""

import os
import statistics
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
# The parties share this machine's cores, and idle threads that spin would starve the others.
os.environ["OMP_NUM_THREADS"] = "1"

from deployed import COORDINATOR, deployed, until
from engines import Engine
from gnnmed.network import Network
from gnnmed.study import load_study
from gnnmed_server.coordinator import Coordinator
from isolation import isolated, raise_loopback
from scenarios.connectomes import write_connectomes

# No stage comes before training but the count.
PLAIN = ["model.kind=linear", "graph.scaling=none", "adaptation.profile=0"]


def seconds_a_round(run, digest, rounds, warm=1):
    """The median over `rounds` rounds of training, after some to warm up."""
    register, starts = Coordinator(run.home(COORDINATOR)).register, {}

    def enough():
        sql = "SELECT round, detail, state FROM studies WHERE digest = ?"
        ((number, query, state),) = register.rows(sql, digest)
        assert state != "failed", query
        if query == "gradient":
            starts.setdefault(number, time.perf_counter())
        return len(starts) > rounds + warm

    until(enough, 1800, pause=0.004)
    seen = list(starts.items())[warm:]
    return statistics.median((t - s) / (n - m) for (m, s), (n, t) in pairwise(seen))


def approved(run, study, settings, *options):
    digest = run.submit(study, *options, *(word for s in settings for word in ("--set", s)))
    run.approve(digest)
    return digest


def federation(folder, sites, **synthesis):
    write_connectomes(folder / "data", sites=sites, patients=4 * sites, **synthesis)
    study = folder / "data/study.toml"
    return study, deployed(folder, study, folder / "data/cohort.toml", sites=sites)


def classes(count):
    """More classes make a linear model larger."""
    return f"target.classes={['control', 'case', *(f'class{at}' for at in range(count - 2))]}"


def processor_seconds(run):
    """By party. A coordinator's include those of its study."""
    trees = {name: psutil.Process(process.pid) for name, process in run.processes.items()}
    return {
        name: sum(sum(p.cpu_times()[:2]) for p in [top, *top.children(recursive=True)])
        for name, top in trees.items()
    }


def stock(folder):
    raise_loopback()
    (study, made), settings = federation(folder, 3), [*PLAIN, "training.steps=1000"]
    with made as run:
        run.start(*run.sites)
        digest = approved(run, study, settings)
        own = seconds_a_round(run, digest, 100)
        run.do(COORDINATOR, "cancel", digest)
        print(f"gnnmed's link: {own:.4f} s a round", flush=True)
        digest = approved(run, study, settings, "--flower")
        Engine(run).on_supernodes(digest)
        theirs = seconds_a_round(run, digest, 2, warm=0)  # A SuperNode keeps nothing warm.
        print(f"stock SuperNodes: {theirs:.1f} s a round, {theirs / own:.0f} times as long")


def wide(folder):
    study, made = federation(folder, 20, regions=200)
    settings = [*PLAIN, "training.steps=1000", classes(5)]
    weights = Network(load_study(study, settings=settings)).size
    with made as run:
        run.start(*run.sites)
        digest = approved(run, study, settings)
        seconds_a_round(run, digest, 1)
        register = Coordinator(run.home(COORDINATOR)).register
        first, before = register.studies()[digest]["round"], processor_seconds(run)
        seconds = seconds_a_round(run, digest, 20)
        rounds = register.studies()[digest]["round"] - first
        used = {name: (now - before[name]) / rounds for name, now in processor_seconds(run).items()}
    print(f"20 sites, {weights:,} weights: {seconds:.3f} s a round")
    own = used.pop(COORDINATOR)
    print(f"Processor time: coordinator {own:.3f} s, a site {statistics.mean(used.values()):.4f} s")


def large(folder):
    study, made = federation(folder, 3, regions=1000)
    settings = [*PLAIN, "training.steps=3", classes(51), "explanation.group=false"]
    with made as run:
        run.start(*run.sites)
        digest = approved(run, study, settings)
        seconds = seconds_a_round(run, digest, 1)
        run.finish(digest, 1800)
        models = [run.home(site) / "studies" / digest / "model.safetensors" for site in run.sites]
        until(lambda: all(model.exists() for model in models))
        size = min(model.stat().st_size for model in models)
    print(f"Three sites each received a model of {size / 1e6:.0f} MB: {seconds:.1f} s a round")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["stock"]:
            sys.exit(isolated(__file__, "stock", "isolated").returncode)
        case ["stock", "isolated"] | ["wide"] | ["large"]:
            with tempfile.TemporaryDirectory() as scratch:
                {"stock": stock, "wide": wide, "large": large}[sys.argv[1]](Path(scratch))
        case _:
            sys.exit(__doc__)
