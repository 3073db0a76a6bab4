"""A PyTorch member: checks that it is fit to serve, then converts it."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import nn

from demur.arrays import Array
from demur.errors import ExportError, cause
from demur.heads.head import HeadType
from demur_export.members.axis import MembersAxis
from demur_export.members.member import (
    ClassNames,
    Converted,
    FreeSteps,
    InputHint,
    MemberFailedError,
    Reference,
)
from demur_export.members.pytorch.adapter import Adapter, Variation
from demur_export.members.pytorch.copies import in_float32, precision
from demur_export.members.pytorch.isolation import isolated
from demur_export.members.pytorch.to_onnx import to_onnx

# Light dropout in a small layer often drops nothing, so one repeat would miss it.
_RANDOM_REPEATS = 100


@dataclass(frozen=True)
class TorchMember:
    """A member that is a PyTorch module."""

    label: str
    module: nn.Module  # a private copy
    hints: list[InputHint]
    variation: Callable[[Adapter, Mapping[str, Array], FreeSteps | None], Variation] | None = None
    axis: MembersAxis | None = None
    unused: Sequence[str] = ()  # what its checkpoint held beside it, and its answers may depend on
    name_lists: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # in its checkpoint
    twin: nn.Module | None = None  # a second build, with the same weights
    classes: ClassNames | None = None
    # transformers looks at sizes only to check them, which the guard would take for a choice.
    guards_trace: bool = True

    @property
    def picture_settings(self) -> Mapping[str, Any]:
        """The settings that timm attaches to a pretrained network."""
        attached = (getattr(layer, "pretrained_cfg", None) for layer in self.module.modules())
        return next((settings for settings in attached if isinstance(settings, Mapping)), {})

    def inputs(self) -> list[InputHint]:
        return list(self.hints)

    def runner(self, head: HeadType, outputs: Sequence[str] | None) -> Reference:
        def run(rows: Mapping[str, Array]) -> list[Array]:
            names = [hint.name for hint in self.hints if hint.name in rows]
            with isolated():
                adapter = Adapter(self.label, self.module, names, head, outputs, self.axis)
                return checked_run(adapter, rows)

        return run

    def convert(
        self,
        example: Mapping[str, Array],
        head: HeadType,
        outputs: Sequence[str] | None,
        free_steps: FreeSteps | None = None,
    ) -> Converted:
        names = [hint.name for hint in self.hints if hint.name in example]
        adapted = functools.partial(Adapter, self.label, names=names, head=head, wanted=outputs)
        original = adapted(self.module, axis=self.axis)
        if self.variation:
            original.variation = self.variation(original, example, free_steps)
        with isolated():
            answers = checked_run(original, example)
            _require_rows_first(self.label, example, answers)
            _require_repeatable(original, example, answers)
            _require_independent_rows(original, example, answers)
            if self.twin is not None:
                _require_same_builds(adapted(self.module), adapted(self.twin), example)
            narrowed = adapted(in_float32(self.module), axis=self.axis)
            narrowed.variation = original.variation
            narrowed.layouts = original.layouts
            graph = to_onnx(narrowed, example, answers, free_steps, guarded=self.guards_trace)

        def reference(rows: Mapping[str, Array]) -> list[Array]:
            with isolated():
                parts = checked_run(original, rows)
            # A bare squeeze() takes the batch axis too, when there is one row.
            return [
                part.reshape(1, *answer.shape[1:]) if part.ndim < answer.ndim else part
                for part, answer in zip(parts, answers, strict=True)
            ]

        return Converted(
            graph=graph,
            reference=reference,
            takes_float64=precision(self.module) is torch.float64,
            classes=self.classes,
            members=answers[0].shape[1] if self.axis else None,
        )


def checked_run(adapter: Adapter, rows: Mapping[str, Array]) -> list[Array]:
    """Runs the member, and turns any failure into an error that says what it was given."""
    try:
        return adapter.run(rows)
    except ExportError:
        raise
    except Exception as error:
        given = ", ".join(f"{name} {rows[name].dtype}{list(rows[name].shape)}" for name in rows)
        # TorchScript puts its own traceback first, and the cause last.
        scripted = "TorchScript interpreter" in cause(error)
        reason = str(error).strip().splitlines()[-1][:200] if scripted else cause(error, 200)
        raise MemberFailedError(
            f"{adapter.label} fails on {given}: {reason.rstrip('.')}.",
            "Check `input_shape=`, which is that of one row, and that forward takes any number "
            "of rows.",
        ) from error


def _require_rows_first(label: str, example: Mapping[str, Array], answers: list[Array]) -> None:
    rows = len(next(iter(example.values())))
    for answer in answers:
        if answer.shape[:1] != (rows,):
            raise ExportError(
                f"{label} returns shape {answer.shape} for {rows} rows, but rows must come first. "
                "Check `input_shape=` and `outputs=`, and batch_first=True in sequence layers. "
                "If it returns all the members, give `members_axis=`."
            )


def _require_repeatable(
    adapter: Adapter, example: Mapping[str, Array], answers: list[Array]
) -> None:
    """Refuses random layers, which the runtime drops in silence, to serve another model."""
    before = torch.get_rng_state()
    for _ in range(_RANDOM_REPEATS):
        pairs = zip(checked_run(adapter, example), answers, strict=True)
        if not all(np.array_equal(again, first, equal_nan=True) for again, first in pairs):
            raise ExportError(
                f"{adapter.label} gives different answers to the same rows in eval mode. Give "
                "F.dropout training=self.training, and sample or keep state only in training. "
                "Trace TorchScript after model.eval()."
            )
        if torch.equal(before, torch.get_rng_state()):
            return


def _require_same_builds(first: Adapter, second: Adapter, example: Mapping[str, Array]) -> None:
    """Refuses a class whose builds differ, since the bundle wouldn't be the one trained."""
    for one, other in zip(checked_run(first, example), checked_run(second, example), strict=True):
        scale = np.abs(np.nan_to_num(one.astype(np.float64))).max(initial=0.0)
        if not np.allclose(one, other, rtol=0, atol=1e-5 * scale, equal_nan=True):
            raise ExportError(
                f"Two builds of the class with the weights of {first.label} give different "
                "answers, so it draws something at random that its state dict leaves out. Keep "
                "that with register_buffer and save again, or pass the trained modules in Python."
            )


def _require_independent_rows(
    adapter: Adapter, example: Mapping[str, Array], answers: list[Array]
) -> None:
    """Refuses an answer that depends on a row's neighbours, since requests share batches."""
    clones = {name: np.repeat(rows[-1:], len(rows), axis=0) for name, rows in example.items()}
    for among_clones, answer in zip(checked_run(adapter, clones), answers, strict=True):
        scale = np.abs(np.nan_to_num(answer.astype(np.float64))).max(initial=0.0)
        if answer.shape != among_clones.shape or not np.allclose(
            among_clones[-1], answer[-1], rtol=0, atol=1e-5 * scale, equal_nan=True
        ):
            raise ExportError(
                f"{adapter.label} gives a row an answer that depends on the other rows in its "
                "batch. Use batch_first=True in sequence layers and BatchNorm's running "
                "statistics, and reduce over no batch axis. Check `input_shape=` too."
            )
