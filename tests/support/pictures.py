"""Drawn cells, and small convolutional members on one backbone that tell them apart."""

import base64
import io
import struct
import zlib

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import nn

from demur.export import export
from support import onnx_members

COLOURS = {"blue": (90, 70, 190), "red": (190, 110, 110)}


def cell(random, kind):
    size = random.integers(36, 60, 2)
    image = Image.new("RGB", tuple(size.tolist()), (200, 205, 195))
    middle, radius = size / 2 + random.normal(0, 2, 2), size * random.uniform(0.25, 0.4)
    colour = np.add(COLOURS[kind], random.integers(-12, 12, 3)).tolist()
    ImageDraw.Draw(image).ellipse([*(middle - radius), *(middle + radius)], tuple(colour))
    grain = random.normal(0, 3, (*size[::-1], 1))
    return Image.fromarray((np.asarray(image) + grain).clip(0, 255).astype(np.uint8))


def cells(count, seed):
    random = np.random.default_rng(seed)
    return [(kind, cell(random, kind)) for kind in list(COLOURS) * (count // 2)]


def folder(path, count, seed):
    for number, (kind, image) in enumerate(cells(count, seed)):
        (path / kind).mkdir(parents=True, exist_ok=True)
        image.save(path / kind / f"{number:03}.png")
    return path


def saved(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def png(width, height, bits=8, colour=True, lines=b""):
    """Without its `lines`, it only claims a size."""

    def chunk(kind, content):
        checked = kind + content
        return struct.pack(">I", len(content)) + checked + struct.pack(">I", zlib.crc32(checked))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, bits, 2 * colour, 0, 0, 0))
    body = chunk(b"IDAT", zlib.compress(lines))
    return b"\x89PNG\r\n\x1a\n" + header + body + chunk(b"IEND", b"")


def row(file):
    return {"b64": base64.b64encode(file if isinstance(file, bytes) else saved(file)).decode()}


def members(count=3):
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 16, 3, 2, bias=False), nn.ReLU(), nn.Conv2d(16, 64, 3, 2, bias=False)]
    backbone = nn.Sequential(*layers, nn.ReLU(), nn.AdaptiveAvgPool2d(2), nn.Flatten())
    drawn = cells(40, 99)
    values = np.array([image.resize((32, 32)) for _, image in drawn], np.float32) / 255
    with torch.no_grad():
        features = backbone((torch.tensor(values).permute(0, 3, 1, 2) - 0.7) / 0.2)
        apart = features[1::2].mean(0) - features[::2].mean(0)
        heads = [nn.Linear(256, 1) for _ in range(count)]
        for head in heads:
            head.weight.copy_(8 * apart / (apart @ apart) + head.weight / 4)
            head.bias.copy_(-head.weight @ features.mean(0))
    return [nn.Sequential(backbone, head) for head in heads]


def bundle(root, count=300):
    data = folder(root / "train", count, 0)
    options = {"image": "32x32", "pixel_mean": 0.7, "pixel_std": 0.2}
    return export(members(), root / "models/cells", head="logits", data=data, **options)


def mirror(out, shape, **options):
    """A model whose mean is the very values that its members are given."""
    nodes = [("Flatten", ["x"], "flat"), ("Add", ["flat", "b"], "y")]
    graphs = [onnx_members.graph(nodes, {"b": [offset]}, shape) for offset in (-1.0, 1.0)]
    return onnx_members.bundle(graphs, out, "mean", noise_variance=0, image=shape[1:], **options)
