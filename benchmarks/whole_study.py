"""The ABIDE study from its text files to a model: gnnmed beside a stock recipe.

The stock recipe is Flower's Ray simulation, PyG, `vmap(grad)` and Opacus's accountant. It has no
masks, ledger, file checks, calibration or evaluation, all of which gnnmed does. Each runs
in a new process inside a network namespace. First, with privacy off, their weights must agree.

    python benchmarks/whole_study.py
"""

import contextlib
import os
import sys
import tempfile
import threading
import time
from pathlib import Path

from inputs import data_set, files_of

HERE = Path(__file__).resolve().parent
STEPS, RATE, CLIP, DETAIL = 14, 10.0, 0.5, 0.1


def ours(data, folder, private):
    import torch

    from gnnmed_sim.consortium import Consortium
    from gnnmed_sim.rehearsal import Rehearsal

    settings = {
        "privacy.noise": "shared" if private else "off",
        "model.detail": DETAIL,
        "training.steps": STEPS,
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
    torch.save(weights.detach()[0], folder / "ours.pt")


def stock(data, folder, private):
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    os.environ["HOME"] = str(folder)
    os.environ["PYTHONPATH"] = os.pathsep.join([str(HERE), os.environ.get("PYTHONPATH", "")])
    from stock_study import run

    run(data, folder, private, STEPS, RATE, CLIP, DETAIL)


def measure(recipe, folder, private):
    """Seconds, and the most memory that its processes held together, shared pages counted once."""
    import psutil

    from isolation import isolated

    peak, done = [0], threading.Event()

    def watch():
        while not done.wait(0.5):
            with contextlib.suppress(psutil.Error):
                family = psutil.Process().children(recursive=True)
                peak.append(sum(process.memory_full_info().pss for process in family))

    threading.Thread(target=watch, daemon=True).start()
    start = time.perf_counter()
    ended = isolated(__file__, recipe, folder, int(private), capture_output=True, text=True)
    seconds = time.perf_counter() - start
    done.set()
    assert not ended.returncode, ended.stderr
    return seconds, max(peak) / 2**30


def main():
    import torch

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for recipe in ("ours", "stock"):
            measure(recipe, folder, private=False)
        mine, theirs = (torch.load(folder / f"{recipe}.pt") for recipe in ("ours", "stock"))
        gap = float((mine - theirs).norm() / theirs.norm())
        assert gap < 1e-3, gap
        print(f"With privacy off, the weights differ by {gap:.1e} of their norm.")
        own, other = (measure(recipe, folder, private=True) for recipe in ("ours", "stock"))
    print(f"gnnmed  {own[0]:5.1f} s  {own[1]:.2f} GiB")
    print(f"stock   {other[0]:5.1f} s  {other[1]:.2f} GiB")
    print(f"{other[0] / own[0]:.1f}× as fast, in {own[1] / other[1]:.2f} of the memory")


if __name__ == "__main__":
    abide = data_set("abide")
    sys.path.append(str(HERE.parent / "tests"))
    if len(sys.argv) == 1:
        main()
    else:
        from isolation import raise_loopback

        recipe, folder, private = sys.argv[1:]
        raise_loopback()
        {"ours": ours, "stock": stock}[recipe](abide, Path(folder), private == "1")
