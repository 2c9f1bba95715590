"""Motion capture: a node for each joint, an edge for each bone (Yan et al. 2018).

A file has a row for each frame, and three columns for each joint. Every movement is stretched to
one length, so frame rates may differ between sites.
"""

from itertools import pairwise
from pathlib import Path
from typing import Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor
from torch.nn import functional

from gnnmed.errors import InputError, nearest
from gnnmed.graphs.base import Builder, Layout, builders
from gnnmed.options import Options
from gnnmed.pyg import Data
from gnnmed.readers.arrays import read_array
from gnnmed.records.notes import note
from gnnmed.records.record import Record

_SUMMARY_STEPS = 32
_SUMMARIES = 5
_MOST_MISSING = 0.5
"""Of any one joint's frames."""


class SkeletonReading(Options):
    joints: list[str] | None = None
    """The joints in the files, in their order. By default those of the study."""
    unit: Literal["degrees", "radians"] = "degrees"
    variable: str | None = None


@builders.register
class Skeleton(Builder):
    Reading = SkeletonReading

    kind: str = "skeleton"
    scaling: Literal["centre", "standardise", "none"] = "standardise"
    limbs: list[list[str]] = Field(min_length=1, max_length=500)
    """Chains of joints. The nodes are in order of first mention, and the first is the root."""
    values: Literal["positions", "angles"] = "positions"
    steps: int | None = Field(None, ge=2, le=2000)
    """Frames in a graph over time. Without it, each joint has summaries of its movement."""

    @model_validator(mode="after")
    def _limbs_have_bones(self) -> Self:
        if any(len(limb) < 2 or len(set(limb)) < len(limb) for limb in self.limbs):
            raise ValueError("Each limb is a chain of two or more different joints.")
        return self

    def describe(self) -> Layout:
        joints = list(dict.fromkeys(joint for limb in self.limbs for joint in limb))
        adj = torch.zeros(len(joints), len(joints))
        for limb in self.limbs:
            for one, other in pairwise(map(joints.index, limb)):
                adj[one, other] = adj[other, one] = 1
        each = 6 if self.values == "angles" else 3
        features = each if self.steps else each * _SUMMARIES
        return Layout(len(joints), features, self.steps, adj=adj, names=tuple(joints))

    def build(self, record: Record) -> list[Data]:
        frames = self._frames(record)
        if self.values == "angles":  # On the circle, where 179° and −179° are neighbours.
            frames = frames.deg2rad() if record.reading.unit == "degrees" else frames
            frames = torch.cat([frames.sin(), frames.cos()], dim=-1)
        frames = self._without_gaps(frames, record.file)
        if (frames == frames[0]).all():
            raise InputError("No joint moves.", file=record.file, mend="Check the recording.")
        if self.values == "positions":
            frames = self._in_body_lengths(frames, record.file)
        x = _stretched(frames, self.steps or _SUMMARY_STEPS)
        if not self.steps:
            path = x.diff(dim=1).abs().sum(1) / 4
            x = torch.cat([x.mean(1), x.std(1), x.amin(1), x.amax(1), path], dim=-1)
        return [Data(x=x.float())]

    def _frames(self, record: Record) -> Tensor:
        """[frames, joints, 3], in the study's order."""
        held = [name.casefold() for name in record.reading.joints or self.layout.names]
        for joint in self.layout.names:
            if joint.casefold() not in held:
                rule = f'The cohort\'s joints lack "{joint}". {nearest(joint, held)}'
                raise record.error(rule, "Use the study's names in the key joints.")
        values = torch.from_numpy(read_array(record.file, record.reading.variable).values)
        if values.shape[1:] not in ((len(held), 3), (3 * len(held),)) or len(values) < 2:
            rule = f"The array is {tuple(values.shape)}, not frames × {len(held)} joints × 3."
            mend = "Save a row for each frame, and list the file's joints in the cohort file."
            raise InputError(rule, file=record.file, mend=mend)
        order = [held.index(joint.casefold()) for joint in self.layout.names]
        return values.view(len(values), -1, 3)[:, order]

    def _without_gaps(self, frames: Tensor, file: Path) -> Tensor:
        """A joint that the camera lost stays where it was last seen."""
        seen = frames.isfinite().all(-1)
        if seen.all():
            return frames
        lost, joint = (~seen).float().mean(0).max(0)
        rule = f'"{self.layout.names[joint]}" is missing in {lost:.0%} of the frames.'
        if lost > _MOST_MISSING:
            raise InputError(rule, file=file, mend="Exclude the recording.")
        note(rule, file=file)
        last = (torch.arange(len(frames))[:, None] * seen).cummax(0).values
        last = last.maximum(seen.byte().argmax(0))
        return frames.gather(0, last[..., None].expand_as(frames))

    def _in_body_lengths(self, frames: Tensor, file: Path) -> Tensor:
        """From where the root starts, in units of three mean bones: free of unit and of stature."""
        assert self.layout.adj is not None
        one, other = self.layout.adj.nonzero().T
        bone = (frames[:, one] - frames[:, other]).norm(dim=-1).mean()
        if bone == 0:
            raise InputError("The bones have no length.", file=file, mend="Check the recording.")
        return (frames - frames[0, 0]) / (3 * bone)


def _stretched(frames: Tensor, steps: int) -> Tensor:
    """[frames, joints, values] → [joints, steps, values]"""
    image = frames.permute(1, 0, 2)[None]
    size = (steps, frames.shape[2])
    return functional.interpolate(image, size, mode="bilinear", antialias=True)[0]
