"""What a network's raw outputs mean, in training and then in the bundle."""

import torch
from torch import Tensor, nn

from demur.arrays import Floats
from demur.bundle.heads import Head
from demur_export.training.validation import Correction

_LEAST_VARIANCE = 1e-6  # of the target's own; softplus alone reaches 0 in float32


def standard_outputs(head: Head, raw: Tensor, targets: int) -> Tensor:
    """Puts raw outputs into the head's form, for the standardised target."""
    if head is not Head.VARIANCE:
        return raw
    means, spreads = torch.split(raw, targets, -1)  # chunk() exports steps that can't be stacked
    return torch.cat([means, nn.functional.softplus(spreads) + _LEAST_VARIANCE], -1)


def loss(head: Head, raw: Tensor, truth: Tensor, beta: float) -> Tensor:
    """Returns the loss, averaged over rows and summed over networks, so none affects another.

    Weighting Gaussian NLL by the variance to the power `beta` (Seitzer and others, 2022) keeps
    a network from giving up on hard rows by calling them noisy.
    """
    if head is Head.LOGITS:
        losses = nn.functional.cross_entropy(raw.flatten(0, 1), truth.flatten(), reduction="none")
    elif head is Head.MEAN:
        losses = (raw - truth) ** 2
    else:
        means, variances = standard_outputs(head, raw, truth.shape[-1]).chunk(2, -1)
        losses = (variances.log() + (means - truth) ** 2 / variances) / 2
        losses = losses * variances.detach() ** beta
    return losses.sum() / raw.shape[1]


class Decoder(nn.Module):
    """Turns raw outputs into corrected answers in the target's own units."""

    gain: Tensor
    offset: Tensor

    def __init__(self, head: Head, centre: Floats, scale: Floats, correction: Correction) -> None:
        super().__init__()
        self.head = head
        self.targets = centre.size
        gain = [1 / correction.temperature]
        offset = [0.0]
        if head is not Head.LOGITS:
            gain = list(scale)
            offset = list(centre)
        if correction.scale is not None and correction.floor is not None:
            gain += list(correction.scale * scale**2)
            offset += list(correction.floor * scale**2)
        self.register_buffer("gain", torch.tensor(gain, dtype=torch.float32))
        self.register_buffer("offset", torch.tensor(offset, dtype=torch.float32))

    def forward(self, raw: Tensor) -> Tensor:
        return standard_outputs(self.head, raw, self.targets) * self.gain + self.offset
