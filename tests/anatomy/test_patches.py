import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from gnnmed.anatomy.resnet import ResNet
from gnnmed.anatomy.scattering import WIDTH, scatter
from gnnmed.errors import InputError
from scenarios.anatomy import write_views
from support import Files


class Block(nn.Module):
    def __init__(self, inputs, width, stride):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(inputs, width, 3, stride, 1, bias=False), norm(width)
        self.conv2, self.bn2 = nn.Conv2d(width, width, 3, 1, 1, bias=False), norm(width)
        shortcut = [nn.Conv2d(inputs, width, 1, stride, bias=False), norm(width)]
        self.downsample = nn.Sequential(*shortcut * (stride > 1))

    def forward(self, x):
        return (self.downsample(x) + self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))).relu()


def norm(width):
    layer = nn.BatchNorm2d(width)
    for values in (layer.weight, layer.bias, layer.running_mean, layer.running_var):
        nn.init.uniform_(values, 0.2, 1)
    return layer


def tiny_resnet(path):
    torch.manual_seed(0)
    model = nn.Sequential()
    model.conv1, model.bn1 = nn.Conv2d(3, 4, 7, 2, 3, bias=False), norm(4)
    model.relu, model.pool = nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    model.layer1 = nn.Sequential(Block(4, 4, 1), Block(4, 4, 1))
    model.layer2 = nn.Sequential(Block(4, 6, 2))
    save_file(model.state_dict(), path)
    return model.eval()


def test_the_frozen_encoder_equals_torchs_layers(tmp_path):
    model, image = tiny_resnet(tmp_path / "tiny.safetensors"), torch.rand(3, 24, 24)
    mean, spread = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    expected = model((image[None] - mean) / spread)[0]
    torch.testing.assert_close(ResNet(tmp_path / "tiny.safetensors", 2)(image), expected)


def test_a_study_pins_its_encoder(tmp_path):
    write_views(tmp_path, 'encoder = "resnet"\nweights = "tiny.safetensors"\nstages = 2')
    tiny_resnet(tmp_path / "tiny.safetensors")
    study = Files(tmp_path).study()
    assert study.graph.weights.sha256 in study.model_dump_json()
    assert Files(tmp_path).patients(study)[0].stacked()["x"].shape == (1, 8, 6)
    with pytest.raises(InputError, match="not a ResNet of 3 stages"):
        Files(tmp_path).study("graph.stages=3")


def test_scattering_tells_the_direction_of_stripes():
    stripes = (torch.arange(24) * 2.4).sin().expand(1, 24, 24)
    upright, lying = (scatter(image, 1).flatten() for image in (stripes, stripes.mT))
    assert len(upright) == WIDTH
    assert upright[1:5].argmax() == 0 and lying[1:5].argmax() == 2


def test_views_are_linked_and_a_shared_view_is_caught(tmp_path):
    write_views(tmp_path, "size = 12")
    study = Files(tmp_path).study()
    assert study.layout.adj[0].tolist() == [0, 1, 1, 1, 0.25, 0.25, 0.25, 0.25]
    (tmp_path / "p1_side.png").write_bytes((tmp_path / "p0_side.png").read_bytes())
    with pytest.raises(InputError, match="same scan"):
        Files(tmp_path).patients(study)
