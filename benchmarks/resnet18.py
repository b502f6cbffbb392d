"""Exports ResNet-18 as .pt2, .pte and .onnx: `python benchmarks/resnet18.py FOLDER`.

The weights are timm's `resnet18.a1_in1k`, by Ross Wightman, from huggingface.co. It needs the extra `executorch`, and
safetensors.
"""

import os
import sys
from pathlib import Path

os.environ.update(HF_HUB_DISABLE_TELEMETRY="1")
import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn


class Block(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        stride = after // before
        self.conv1, self.bn1 = nn.Conv2d(before, after, 3, stride, 1, bias=False), nn.BatchNorm2d(after)
        self.conv2, self.bn2 = nn.Conv2d(after, after, 3, 1, 1, bias=False), nn.BatchNorm2d(after)
        shortcut = [nn.Conv2d(before, after, 1, stride, bias=False), nn.BatchNorm2d(after)] if stride > 1 else []
        self.downsample = nn.Sequential(*shortcut)

    def forward(self, x):
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


class ResNet18(nn.Module):
    """Its parts have the names under which the weights are stored."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1, self.pool = (
            nn.Conv2d(3, 64, 7, 2, 3, bias=False),
            nn.BatchNorm2d(64),
            nn.MaxPool2d(3, 2, 1),
        )
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(Block(before, after), Block(after, after))
            for before, after in ((64, 64), (64, 128), (128, 256), (256, 512))
        )
        self.fc = nn.Linear(512, 1000)

    def forward(self, image):
        x = self.pool(self.bn1(self.conv1(image)).relu())
        return self.fc(self.layer4(self.layer3(self.layer2(self.layer1(x)))).mean((2, 3)))


def export(folder: Path) -> None:
    model, example = ResNet18().eval(), (torch.zeros(1, 3, 224, 224),)
    model.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    folder.mkdir(parents=True, exist_ok=True)
    program = torch.export.export(model, example)
    torch.export.save(program, folder / "resnet18.pt2")
    lowered = to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()])
    (folder / "resnet18.pte").write_bytes(lowered.to_executorch().buffer)
    torch.onnx.export(model, example, folder / "resnet18.onnx", input_names=["image"], dynamo=False)


if __name__ == "__main__":
    export(Path(sys.argv[1]))
