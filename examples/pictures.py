"""From a pretrained backbone to a gated model. Run: python examples/pictures.py TRAIN MODELS

TRAIN has a subfolder of pictures for each class. It needs timm, which downloads the backbone once.
"""

import sys
from pathlib import Path

import timm
import torch
from torch import nn
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder

from demur.export import export

BACKBONE = "resnet18.a1_in1k"
SIZE = 64
MEMBERS = 5


def pretrained():
    """The backbone, timm's own preprocessing, and the same in the words of `export`."""
    backbone = timm.create_model(BACKBONE, pretrained=True, num_classes=0).eval()
    config = timm.data.resolve_data_config({"input_size": (3, SIZE, SIZE)}, model=backbone)
    options = {
        "image": SIZE,
        "resize": int(SIZE / config["crop_pct"]),
        "crop_mode": config["crop_mode"],
        "interpolation": config["interpolation"],
        "pixel_mean": config["mean"],
        "pixel_std": config["std"],
    }
    return backbone, timm.data.create_transform(**config), options


@torch.no_grad()
def features_of(backbone, pictures):
    batches = [(backbone(values), labels) for values, labels in DataLoader(pictures, 64)]
    return map(torch.cat, zip(*batches, strict=True))


def trained_head(features, labels, seed):
    """Each sees its own draw of the rows, or they would all end up alike."""
    torch.manual_seed(seed)
    head = nn.Linear(features.shape[1], int(labels.max()) + 1)
    drawn = torch.randint(len(labels), (len(labels),))
    optimiser = torch.optim.AdamW(head.parameters(), 0.01, weight_decay=0.1)
    for _ in range(300):
        optimiser.zero_grad()
        nn.functional.cross_entropy(head(features[drawn]), labels[drawn]).backward()
        optimiser.step()
    return head


def build(folder, out):
    backbone, transform, options = pretrained()
    features, labels = features_of(backbone, ImageFolder(folder, transform))
    members = [
        nn.Sequential(backbone, trained_head(features, labels, seed)) for seed in range(MEMBERS)
    ]
    return members, export(members, out, head="logits", data=folder, **options)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    print("Wrote", build(sys.argv[1], Path(sys.argv[2]) / "pictures")[1])
