import copy
import logging
from pathlib import Path

import numpy as np
import pytest
import torch

from demur.export import export
from export.reference import GAUSSIAN, MODELS, ending, normal, seeded
from support import torch_members as nets


def writes_to_a_view(mean, variance, x):
    """Sends the member to torch.export, which records stack traces and prints progress."""
    mean[:, 0].mul_(2)
    return mean, variance


def test_neither_exporter_leaves_paths_or_source_or_prints(tmp_path, out, capfd, recwarn):
    torch.save(seeded(nets.Mlp)[1].state_dict(), tmp_path / "seed.pt")
    np.savez(tmp_path / "train.npz", x=normal(30, 4))
    members = [ending(writes_to_a_view)[0], tmp_path / "seed.pt"]

    version = export(
        members, out, head=GAUSSIAN, model=f"{MODELS}:Mlp", data=tmp_path / "train.npz"
    )

    assert capfd.readouterr() == ("", "")
    assert not recwarn.list
    content = b"".join(file.read_bytes() for file in version.iterdir())
    assert b"seed.pt" in content
    for private in (tmp_path, Path(MODELS).parent, "site-packages", '.py"', "self.", "forward"):
        assert str(private).encode() not in content


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_the_callers_modules_and_settings_are_left_alone(dtype, out):
    members = [member.to(dtype).train() for member in seeded(nets.BatchNormMlp)]
    before = copy.deepcopy(members)
    random = torch.get_rng_state()

    export(members, out, head=GAUSSIAN, input_shape=4)

    for member, original in zip(members, before, strict=True):
        assert all(layer.training for layer in member.modules())
        torch.testing.assert_close(member.state_dict(), original.state_dict(), rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), random)
    assert torch.is_grad_enabled() and torch.backends.mha.get_fastpath_enabled()
    assert not logging.root.manager.disable


def test_a_second_export_adds_a_version_and_keeps_the_first(out):
    members = seeded(nets.Mlp, 3)
    first = export(members[:2], out, head=GAUSSIAN, input_shape=4)
    files = {file: file.read_bytes() for file in first.iterdir()}
    assert export(members, out, head=GAUSSIAN, input_shape=4) == out / "2"
    assert {file: file.read_bytes() for file in (out / "1").iterdir()} == files


def test_no_training_row_is_stored_for_replay(out):
    data = normal(12, 4)
    version = export(seeded(nets.Mlp), out, head=GAUSSIAN, data=data)
    with np.load(version / "replay.npz") as replay:
        assert not np.isin(replay["rows"], data).any()


def test_members_are_tried_in_small_batches_because_a_row_may_grow_large_inside(out):
    sizes = []

    def noting(mean, variance, x):
        if not torch.jit.is_tracing():
            sizes.append(x.shape[0])
        return mean, variance

    export(ending(noting), out, head=GAUSSIAN, input_shape=4)

    assert max(sizes) == 33 and sum(sizes) > 512
