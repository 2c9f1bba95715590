"""The examples and data sets that the benchmarks run on. Importing this loads no torch."""

import os
import sys
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
QUICK = ["evaluation.by_site=false", "explanation.group=false"]
"""These rounds read test patients alone, so leaving them out changes no exact figure."""


def data_set(name):
    folder = Path(os.environ.get("GNNMED_DATA", "")).resolve() / name
    if "GNNMED_DATA" not in os.environ or not folder.is_dir():
        sys.exit(f"Set GNNMED_DATA to a folder that holds {name}/.")
    return folder


def files_of(example):
    return [EXAMPLES / example / f"{name}.toml" for name in ("study", "cohort")]


def rehearse(example, **options):
    """An example on the data set of its own name."""
    from gnnmed_sim.rehearsal import Rehearsal

    return Rehearsal(*files_of(example), data=data_set(example), **options)
