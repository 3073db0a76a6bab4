"""Plain PyTorch on CUDA, in full float32. Like Demur, each call copies its rows in and out."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import nn

torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False


def loop(members: Sequence[nn.Module], rows: np.ndarray) -> Callable[[], np.ndarray]:
    @torch.no_grad()
    def run() -> np.ndarray:
        on_device = torch.from_numpy(rows).cuda()
        return torch.stack([member(on_device) for member in members]).cpu().numpy()

    return run


@torch.no_grad()
def graph(members: Sequence[nn.Module], rows: np.ndarray) -> Callable[[], np.ndarray]:
    """Its best: one captured graph, in which each member has a stream."""
    source = torch.from_numpy(rows)
    captured = torch.cuda.CUDAGraph()
    fixed = source.cuda()
    branches = {member: torch.cuda.Stream() for member in members}

    def fanned_out() -> torch.Tensor:
        trunk = torch.cuda.current_stream()
        results = []
        start = trunk.record_event()
        for member, branch in branches.items():
            branch.wait_event(start)
            with torch.cuda.stream(branch):
                results.append(member(fixed))
            trunk.wait_event(branch.record_event())
        return torch.stack(results)

    fanned_out().cpu()  # libraries set themselves up at first use, which can't be captured
    with torch.cuda.graph(captured):
        outputs = fanned_out()

    def run() -> np.ndarray:
        fixed.copy_(source)
        captured.replay()
        return outputs.cpu().numpy()

    np.testing.assert_allclose(run(), loop(members, rows)(), rtol=1e-3, atol=1e-4)
    return run
