"""Hugging Face folders of picture models bring their own preprocessing and class names."""

import json

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

import demur
from demur.core.instances import as_png
from demur.errors import ExportError
from demur.export import export
from demur.inputs import pixels
from demur_export.inputs.picture_processors import shared_preprocessing
from demur_export.members.model_folder import ModelFolder

IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
CONVNEXT = {"image_processor_type": "ConvNextImageProcessor", "size": {"shortest_edge": 16}}
VIT = {"image_processor_type": "ViTImageProcessor", "size": {"height": 16, "width": 16}}
NETWORKS = {
    "vit": {
        "image_size": 16,
        "patch_size": 8,
        "hidden_size": 8,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "intermediate_size": 8,
        "initializer_range": 0.3,
    },
    "resnet": {"embedding_size": 4, "hidden_sizes": [8], "depths": [1], "layer_type": "basic"},
    "convnext": {"num_stages": 1, "hidden_sizes": [8], "depths": [1], "initializer_range": 0.3},
}
PROCESSORS = {
    "vit": VIT,
    # As older releases saved it, and as ResNets on the hub still have it.
    "resnet": {"feature_extractor_type": "ConvNextFeatureExtractor", "size": 16, **IMAGENET},
    "convnext": CONVNEXT | {"crop_pct": 0.8, "resample": 2},
}
CLASSES = ["red", "green", "blue"]
IMAGES = [
    Image.fromarray(np.random.default_rng(0).integers(256, size=(*size, 3), dtype=np.uint8))
    for size in [(16, 16), (41, 23), (19, 64), (9, 12), (35, 37), (30, 47)]
]


def save_settings(folder, processor, **config):
    """A folder with no weights, which is all that its processor needs."""
    folder.mkdir(exist_ok=True)
    if not (folder / "config.json").exists():
        usual = {"model_type": "vit", "architectures": ["ViTForImageClassification"]}
        (folder / "config.json").write_text(json.dumps(usual | config))
    if processor:
        (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return folder


def save_model(folder, architecture, seed, classes):
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(
        architecture, id2label=dict(enumerate(classes)), **NETWORKS[architecture]
    )
    transformers.AutoModelForImageClassification.from_config(config).save_pretrained(folder)
    return save_settings(folder, PROCESSORS[architecture])


def processed(folder, images):
    processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")
    return processor(images, return_tensors="pt")["pixel_values"]


def own_probabilities(folder):
    network = transformers.AutoModelForImageClassification.from_pretrained(folder)
    with torch.no_grad():
        probabilities = network(processed(folder, IMAGES)).logits.softmax(1).numpy()
    labels = list(network.config.id2label.values())
    return probabilities[:, list(map(labels.index, CLASSES))]


@pytest.mark.parametrize("architecture", NETWORKS)
def test_a_bundle_gives_the_probabilities_of_transformers(architecture, tmp_path):
    folders = [
        save_model(tmp_path / "first", architecture, 0, CLASSES),
        save_model(tmp_path / "second", architecture, 1, CLASSES[::-1]),
    ]
    model = demur.load(export(folders, tmp_path / "models/colours", head="logits"))
    answers = model.predict(IMAGES).predictions
    wanted = np.mean(list(map(own_probabilities, folders)), axis=0)
    assert np.ptp(wanted, axis=0).max() > 0.003  # so that another preprocessing would show
    means = [[answer.mean[name] for name in CLASSES] for answer in answers]
    np.testing.assert_allclose(means, wanted, atol=1e-5)
    assert [answer.label for answer in answers] == [CLASSES[best] for best in wanted.argmax(1)]


@pytest.mark.parametrize(
    "processor",
    [
        VIT | {"size": {"height": 12, "width": 20}, "resample": 0, "do_normalize": False},
        VIT | {"do_rescale": False, "image_mean": [120, 110, 100], "image_std": [60, 61, 62]},
        VIT | {"rescale_factor": 1 / 127.5, "resample": 1},
        CONVNEXT | {"size": {"shortest_edge": 384}},
        {"image_processor_type": "DeiTImageProcessor", "size": 19, "crop_size": 16},
        {"image_processor_type": "BitImageProcessor", "size": 19, "crop_size": 16},
        {"image_processor_type": "LevitImageProcessor", "size": 16, "crop_size": 16},
        {"image_processor_type": "PoolFormerImageProcessor", "size": 16, "crop_size": 16},
        {"image_processor_type": "EfficientNetImageProcessor", "size": 16},
    ],
)
def test_other_processors_are_reproduced(processor, tmp_path):
    folder = save_settings(tmp_path, processor)
    shape, picture = shared_preprocessing([ModelFolder.read(folder)])
    levels = np.array([pixels.decode(as_png(image), picture, shape) for image in IMAGES])
    wanted = processed(folder, IMAGES)
    np.testing.assert_allclose(pixels.for_members(levels, picture), wanted, atol=5e-5)


def test_classes_that_share_a_name_are_told_apart_by_their_places(tmp_path):
    save_settings(tmp_path, VIT, id2label={0: "crane", 1: "hen", 2: "crane"})
    assert ModelFolder.read(tmp_path).output_names == ("crane (0)", "hen", "crane (2)")


def test_a_model_of_one_channel_takes_grey(tmp_path):
    processor = VIT | {"image_mean": [0.4], "image_std": [0.2]}
    folder = ModelFolder.read(save_settings(tmp_path, processor, num_channels=1))
    shape, picture = shared_preprocessing([folder])
    assert (shape, picture.mean, picture.std) == ((1, 16, 16), (0.4,), (0.2,))


@pytest.mark.parametrize(
    ("second", "options", "words"),
    [
        (VIT | IMAGENET, {}, "second prepares a picture in another way than first: its mean"),
        (CONVNEXT, {}, "its resize is"),
        (VIT | {"do_resize": False}, {}, "can't reproduce"),
        (VIT | {"resample": 5}, {}, "can't reproduce"),
        (VIT | {"do_center_crop": True, "crop_size": 20}, {}, "can't reproduce"),
        ({"image_processor_type": "MobileViTImageProcessor"}, {}, "can't reproduce"),
        (None, {}, "no preprocessor_config.json"),
        (VIT, {"image": 32}, "a processor of its own"),
        (VIT, {"pixel_mean": 0.3}, "a processor of its own"),
    ],
)
def test_a_preprocessing_that_would_differ_is_refused(second, options, words, tmp_path):
    folders = [save_settings(tmp_path / "first", VIT), save_settings(tmp_path / "second", second)]
    with pytest.raises(ExportError, match=words):
        export(folders, tmp_path / "models/m", head="logits", **options)
