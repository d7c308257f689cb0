"""PyTorch twins of our networks, with the same attribute names."""

import numpy as np
import scipy.fft
import torch
from torch import nn


def _conv(inputs: int, outputs: int, size: int, stride: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)


class SmallCNN(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = _conv(1, 16, 3, 2), nn.BatchNorm2d(16)
        self.conv2, self.bn2 = _conv(16, 32, 3, 2), nn.BatchNorm2d(32)
        self.hidden, self.bn3 = nn.Linear(7 * 7 * 32, 128), nn.BatchNorm1d(128)
        self.dropout, self.fc = nn.Dropout(0.2), nn.Linear(128, 10)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.bn1(self.conv1(x)).relu_()
        x = self.bn2(self.conv2(x)).relu_()
        x = self.bn3(self.hidden(x.permute(0, 2, 3, 1).flatten(1))).relu_()
        return self.fc(self.dropout(x))


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1 = _conv(inputs, outputs, 3, stride), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = _conv(outputs, outputs, 3, 1), nn.BatchNorm2d(outputs)
        shortcut = [_conv(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs)]
        self.downsample = nn.Sequential(*(shortcut if stride > 1 else []))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        return y.add_(self.downsample(x)).relu_()


class ResNet20(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = _conv(3, 16, 3, 1), nn.BatchNorm2d(16)
        self.layer1, self.layer2, self.layer3 = (
            nn.Sequential(_Block(inputs, width), _Block(width, width), _Block(width, width))
            for inputs, width in ((16, 16), (16, 32), (32, 64))
        )
        self.fc = nn.Linear(64, 10)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.layer3(self.layer2(self.layer1(self.bn1(self.conv1(x)).relu_())))
        return self.fc(x.mean((2, 3)))


class _AirbenchBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, is_pooled: bool) -> None:
        super().__init__()
        self.conv, self.bn = _conv(inputs, outputs, 3, 1), nn.BatchNorm2d(outputs)
        self.pool = nn.MaxPool2d(2) if is_pooled else nn.Identity()
        self.bn.register_parameter("weight", None)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.bn(self.pool(self.conv(x))).relu_()


class AirbenchSmall(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        patterns = scipy.fft.idctn(np.eye(12).reshape(12, 2, 2, 3), axes=(1, 2, 3), norm="ortho")
        self.register_buffer("patterns", torch.tensor(patterns).float().permute(0, 3, 1, 2))
        self.whiten = nn.BatchNorm2d(12, eps=5e-3, affine=False)
        later = (64, 128, True), (128, 128, False), (128, 256, False)
        self.stages = nn.Sequential(
            nn.Sequential(_AirbenchBlock(24, 64, True)),
            nn.Sequential(*(_AirbenchBlock(*block) for block in later)),
        )
        self.fc = nn.Linear(256, 10)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.whiten(nn.functional.conv2d(x, self.patterns, stride=2))
        return self.fc(self.stages(torch.cat([x, -x], 1).relu_()).mean((2, 3)) / 2)


def copy_parameters(params: dict[str, np.ndarray], model: nn.Module) -> None:
    """Gives `model` our parameters. It fails unless the two sets match in name and shape."""
    renamed = {}
    for path, array in params.items():
        layer, kind = path.rsplit(".", 1)
        axes = (3, 2, 0, 1) if array.ndim == 4 else None
        renamed[f"{layer}.{'bias' if kind == 'bias' else 'weight'}"] = torch.tensor(
            np.transpose(np.asarray(array), axes)
        )
    model.load_state_dict(dict(model.named_buffers()) | renamed)
