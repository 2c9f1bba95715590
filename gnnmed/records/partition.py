"""The `[partition]` table of a cohort file: how the simulator deals patients out to sites."""

from typing import Literal

from pydantic import Field

from gnnmed.options import Options

MOST_SIMULATED_SITES = 1000


class Partition(Options):
    sites: int = Field(ge=1, le=MOST_SIMULATED_SITES)
    by: Literal["random", "label", "size", "feature"] = "random"
    alpha: float = Field(0.5, ge=0.01, le=1e6)
    """The smaller, the more the sites differ. It has no effect on a random partition."""
    scanners: float = Field(0.0, ge=0, le=5)
    """How far the sites' images differ in contrast and noise. 1 is a plain difference."""
    seed: int = Field(0, ge=0)
