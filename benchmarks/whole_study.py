"""The ABIDE study from its text files to a model: gnnmed beside a stock recipe.

The stock recipe is Flower's Ray simulation, PyG, `vmap(grad)` and Opacus's accountant. It has no
masks, ledger, file checks, calibration or evaluation, all of which gnnmed does. Each runs
in a new process inside a network namespace. First, with privacy off, their weights must agree.
`speed.py` prints the figures.
"""

import os
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from inputs import data_set, files_of
from memory import peak_gib

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent / "tests"))

RATE, CLIP, DETAIL = 10.0, 0.5, 0.1
STEPS = 14, 100
"""The default on ABIDE at ε = 3, and on a cohort that is large or has privacy off."""


def ours(data, folder, steps, private):
    from gnnmed_sim.consortium import Consortium
    from gnnmed_sim.rehearsal import Rehearsal

    settings = {
        "privacy.noise": "shared" if private else "off",
        "model.detail": DETAIL,
        "training.steps": steps,
        "training.learning_rate": RATE,
        "training.momentum": 0,
        "training.clip": CLIP,
        "explanation.group": False,
        "evaluation.by_site": False,
        "uncertainty.unfamiliar": False,
        "adaptation.profile": 0,
    }
    with Rehearsal(*files_of("abide"), data=data, settings=settings) as rehearsal:
        study = rehearsal.study()
        with Consortium(study, rehearsal.built(study).patients) as consortium:
            (weights,) = consortium.run().network.parameters()
    np.save(folder / "ours.npy", weights.detach()[0])


def stock(data, folder, steps, private):
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    os.environ["HOME"] = str(folder)
    os.environ["PYTHONPATH"] = os.pathsep.join([str(HERE), os.environ.get("PYTHONPATH", "")])
    import stock_study

    stock_study.run(data, folder, private, steps, RATE, CLIP, DETAIL)


def run(recipe, folder, steps, private=True):
    """The seconds that a new process takes."""
    from isolation import isolated

    start = time.perf_counter()
    ended = isolated(__file__, recipe, folder, steps, int(private), capture_output=True, text=True)
    assert not ended.returncode, ended.stderr
    return time.perf_counter() - start


def check_same(folder):
    for recipe in RECIPES:
        run(recipe, folder, STEPS[0], private=False)
    mine, theirs = (np.load(folder / f"{recipe}.npy") for recipe in RECIPES)
    if (gap := np.linalg.norm(mine - theirs) / np.linalg.norm(theirs)) > 1e-3:
        raise SystemExit(f"With privacy off, the weights differ by {gap:.1e} of their norm.")


def rows():
    """The median of three runs of each recipe, taken in turns."""
    data_set("abide")
    with tempfile.TemporaryDirectory() as name:
        check_same(folder := Path(name))
        for steps in STEPS:
            turns = [[run(recipe, folder, steps) for recipe in RECIPES] for _ in range(3)]
            own, other = (1000 * statistics.median(each) for each in zip(*turns, strict=True))
            yield {
                "work": "ABIDE",
                "input": f"{steps} steps",
                "ours_ms": own,
                "stock_ms": other,
                "stock_name": "Ray",
                "gib": [peak_gib(partial(run, recipe, folder, steps)) for recipe in RECIPES],
            }


RECIPES = {"ours": ours, "stock": stock}

if __name__ == "__main__":
    from isolation import raise_loopback

    recipe, folder, steps, private = sys.argv[1:]
    raise_loopback()
    RECIPES[recipe](data_set("abide"), Path(folder), int(steps), private == "1")
