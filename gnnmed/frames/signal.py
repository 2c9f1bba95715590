"""From nodes back to the volumes of a diffusion scan."""

from dataclasses import dataclass

import torch
from torch import Tensor

from gnnmed.anatomy.scans import Grid
from gnnmed.frames.base import Frame
from gnnmed.frames.volume_files import nifti_bytes


@dataclass(frozen=True, kw_only=True, eq=False)
class SignalFrame(Frame):
    """A node is one weighted volume at one voxel of the mask. A model corrects an interpolation."""

    signal: Tensor
    """[*shape, volumes] as read, and NaN where it was not acquired."""
    affine: Tensor
    mask: Tensor
    weighted: Tensor
    """[volumes]: which of them have nodes."""
    wanted: Tensor
    """[nodes]: which of them the model has not seen."""
    interpolated: Tensor
    """[nodes]"""
    unit: float
    """The signal that one unit of a model's output stands for."""

    @property
    def truth(self) -> Tensor:
        """[nodes]: the signal that was withheld from the model, and NaN elsewhere."""
        return self.signal[self.mask][:, self.weighted].flatten().where(self.wanted, torch.nan)

    def predicted(self, outputs: Tensor) -> Tensor:
        return (self.interpolated + self.unit * outputs.detach().cpu().flatten()).clamp(min=0)

    def files(self, outputs: Tensor) -> dict[str, bytes]:
        """The scan with the predictions in place. Outside the mask, its gaps are zero."""
        whole = self.signal.nan_to_num(0)
        voxels = whole[self.mask]
        filled = self.predicted(outputs).where(self.wanted, voxels[:, self.weighted].flatten())
        voxels[:, self.weighted] = filled.view(len(voxels), -1)
        whole[self.mask] = voxels
        return {
            ".dwi.nii.gz": nifti_bytes(whole.numpy(), Grid(self.mask.shape, self.affine.numpy()))
        }
