import pytest
import torch

from gnnmed.denoising import denoise, denoise_features
from gnnmed.graphs.base import Layout


def test_pure_noise_is_dropped_and_a_strong_pattern_kept():
    torch.manual_seed(0)
    noise, pattern = torch.randn(60, 90), torch.randn(60, 1) @ torch.randn(1, 90)
    assert denoise(noise, 1).norm() < 0.1 * noise.norm()
    assert (denoise(pattern + noise, 1) - pattern).norm() < 0.25 * noise.norm()


@pytest.mark.parametrize("noise", [0.001, 0.1, 1])
def test_an_atlas_helps_and_little_noise_does_little_harm(noise):
    torch.manual_seed(0)
    positions = 100 * torch.rand(80, 3) - 50
    near = (-(torch.cdist(positions, positions) ** 2) / 500).exp().fill_diagonal_(0)
    rough = 0.02 * torch.randn(80, 80)
    truth = near + rough + rough.T
    noised = truth + noise * torch.randn(80, 80)

    def error(**public):
        layout = Layout(80, 80, symmetric=True, **public)
        return (denoise_features(noised, noise, layout) - truth).norm()

    raw = ((noised + noised.T) / 2 - truth).norm()
    assert error() < 1.1 * raw
    assert error(adj=near, positions=positions) < (1.1 * raw if noise < 0.1 else 0.7 * error())
