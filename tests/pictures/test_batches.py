"""Pictures travel as their 8-bit levels, and a usual batch of them stays whole."""

import numpy as np
import pytest
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

from demur.engine.batch_sizes import candidate_sizes
from demur.engine.choices import ON_CPU
from demur.files.sources import open_rows, read_batches
from demur.pipeline.ensemble import Ensemble
from support import onnx_members as members
from support.pictures import row
from support.server import Server

SHAPE = (3, 224, 224)
IMAGES = [Image.new("RGB", (224, 224), (level, 255 - level, 9)) for level in range(64)]


@pytest.fixture(scope="module")
def ensemble(tmp_path_factory):
    nodes = [
        ("GlobalAveragePool", ["x"], "means"),
        ("Flatten", ["means"], "colours"),
        ("MatMul", ["colours", "w"], "y"),
    ]
    graphs = [
        members.graph(nodes, {"w": members.normal_rows(3, 2, seed)}, SHAPE) for seed in range(2)
    ]
    out = tmp_path_factory.mktemp("models") / "flat"
    options = {"image": 224, "pixel_mean": 0.4, "pixel_std": 0.3}
    return Ensemble(members.bundle(graphs, out, "logits", **options), ON_CPU)


def test_64_pictures_are_one_batch_of_a_byte_a_value(ensemble, tmp_path):
    kind = ensemble.input
    for number, image in enumerate(IMAGES):
        image.save(tmp_path / f"{number:02}.png")
    folder = open_rows(tmp_path, kind.schema)
    ((from_folder, _),) = read_batches(folder, ensemble.manifest, kind, (), forgiving=False)
    for batch in (kind.read(list(map(row, IMAGES))), from_folder):
        (column,) = batch.columns.values()
        assert (column.dtype, column.shape) == (np.uint8, (64, *SHAPE))
        assert column[:, 0, 0, 0].tolist() == list(range(64))
    assert 64 in candidate_sizes(kind.tensors(ensemble.sample_batch)), "a GPU may take it whole"


def test_a_server_runs_them_together(ensemble):
    with Server("serve", ensemble.directory.parents[1]) as server:
        assert len(server.predict("flat", list(map(row, IMAGES))).json()["predictions"]) == 64
        families = text_string_to_metric_families(server.http.get("/metrics").text)
        counted = {sample.name: sample.value for family in families for sample in family.samples}
    assert (counted["demur_batch_rows_count"], counted["demur_batch_rows_sum"]) == (1, 64)


def test_a_16_bit_picture_changes_no_neighbour(ensemble):
    kind = ensemble.input
    deep = Image.fromarray(np.full((224, 224), 12345, np.uint16))
    rows = [row(IMAGES[5]), row(deep), row(IMAGES[6])]
    alone = [kind.read([one]) for one in rows]
    expected = np.concatenate([kind.tensors(batch)[0] for batch in alone])
    assert expected[1, 0, 0, 0] == pytest.approx((12345 / 65535 - 0.4) / 0.3)
    for together in (kind.read(rows), kind.join(alone)):
        np.testing.assert_array_equal(kind.tensors(together)[0], expected, strict=True)
