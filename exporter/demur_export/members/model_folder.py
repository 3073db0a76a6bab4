"""What a Hugging Face folder says of its model. Reading that needs no PyTorch."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from demur.errors import ExportError, cause, listed, quoted
from demur.heads import HEADS
from demur.heads.head import HeadType
from demur_export.members.member import ClassNames
from demur_export.options import parse_head

FOR_TEXT = "ForSequenceClassification"
FOR_PICTURES = "ForImageClassification"

_CONFIG = "config.json"
_REGRESSION = "regression"
_HEADS = {
    "single_label_classification": "logits",
    "multi_label_classification": "multi-label",
    _REGRESSION: "mean",
}


@dataclass(frozen=True)
class ModelFolder:
    """A fine-tuned model, as `save_pretrained` leaves it."""

    path: Path
    config: Mapping[str, Any]

    @classmethod
    def read(cls, path: Path) -> "ModelFolder":
        """Reads the folder's config, and refuses a model that can't be a member."""
        if (path / "adapter_config.json").exists():
            raise ExportError(
                f"{path} holds an adapter, which is only part of a model. Call "
                "merge_and_unload(), and save the result in a new folder."
            )
        if not (path / _CONFIG).is_file():
            raise ExportError(
                f"{path} is a folder with no {_CONFIG}. Name each member's checkpoint, its ONNX "
                "file, or the folder that save_pretrained wrote."
            )
        folder = cls(path, read_settings(path / _CONFIG))
        folder._require_classifier()
        return folder

    @property
    def label(self) -> str:
        """Names the member. Trainer gives every run's checkpoints the same names."""
        path = self.path.resolve()
        if path.name.startswith("checkpoint-"):
            return f"{path.parent.name}, {path.name}"
        return path.name

    @property
    def architecture(self) -> str:
        """The name of the class that was saved."""
        return str(next(iter(self.config.get("architectures") or ()), ""))

    @property
    def takes_text(self) -> bool:
        """Whether it takes text, and not pictures."""
        return self.architecture.endswith(FOR_TEXT)

    @property
    def output_names(self) -> tuple[str, ...]:
        """The names in `id2label`, in the outputs' order. LABEL_0 and the like count as none."""
        by_place = self.config.get("id2label") or {}
        if sorted(by_place) != sorted(map(str, range(len(by_place)))):
            raise ExportError(
                f"The id2label of {self.label} has the ids {listed(list(by_place))}. Number them "
                "from 0, in the order of the outputs."
            )
        names = tuple(str(by_place[str(place)]) for place in range(len(by_place)))
        places = self.config.get("label2id") or {}
        if set(places) == set(names) and any(names[int(places[name])] != name for name in names):
            raise ExportError(
                f"The id2label and label2id of {self.label} put the classes in different orders. "
                f"Correct its {_CONFIG}."
            )
        if all(name == f"LABEL_{place}" for place, name in enumerate(names)):
            return ()
        counts = Counter(names)  # ImageNet has two classes that are called "crane"
        return tuple(
            f"{name} ({place})" if counts[name] > 1 else name for place, name in enumerate(names)
        )

    @property
    def classes(self) -> ClassNames | None:
        """The names that it gives to its classes or findings."""
        if self.target_names or len(self.output_names) < 2:
            return None
        return ClassNames(self.output_names, in_order=True)

    @property
    def target_names(self) -> tuple[str, ...]:
        """The names that it gives to the targets of a regression."""
        return self.output_names if self.config.get("problem_type") == _REGRESSION else ()

    def require_trained_for(self, head: HeadType) -> None:
        """Refuses a head that would read its outputs otherwise than its training did."""
        problem = self.config.get("problem_type")
        if problem in _HEADS and problem != head.problem_type:
            raise ExportError(
                f"{self.label} was trained for {problem}, which needs the head {_HEADS[problem]}, "
                f"and not {head.name}. Check `head=`, and each member's {_CONFIG}."
            )

    def usual_head(self) -> str:
        """Names the head for which it was trained."""
        problem = self.config.get("problem_type")
        if problem in _HEADS:
            return _HEADS[problem]
        if len(self.config.get("id2label") or ()) == 1:
            raise ExportError(
                f"{self.label} returns one value, and its {_CONFIG} doesn't say what that is. "
                'Give `head="mean"` for a number, or `head="logits"` for two classes.'
            )
        return "logits"

    def _require_classifier(self) -> None:
        if self.config.get("auto_map"):
            raise ExportError(
                f"{self.label} needs code from its folder or from a hub, which Demur never runs. "
                "Use an architecture that comes with transformers."
            )
        if not self.architecture.endswith((FOR_TEXT, FOR_PICTURES)):
            saved = quoted(self.architecture) if self.architecture else "a model of no known class"
            raise ExportError(
                f"{self.label} holds {saved}, which has no classification head, so one would be "
                f"made at random. Fine-tune and save an AutoModel{FOR_TEXT} or an "
                f"AutoModel{FOR_PICTURES}."
            )


def head_of(stated: str | None, folders: Sequence[ModelFolder]) -> HeadType:
    """Returns the head that was stated, or else the one that the members' folders give."""
    if stated is None and not folders:
        raise ExportError(f"Say what a member returns with `head=`: {' | '.join(HEADS)}.")
    head = parse_head(folders[0].usual_head() if stated is None else stated)
    for folder in folders:
        folder.require_trained_for(head)
    # Classes are matched by name later, but nothing would match a regression's targets.
    orders = {folder.target_names for folder in folders} - {()}
    if len(orders) > 1:
        raise ExportError(
            "The members' id2label name other targets, or in other orders: "
            f"{' against '.join(map(listed, sorted(orders)[:2]))}. Train them all alike."
        )
    return head


def findings_as_in(targets: Sequence[str], folders: Sequence[ModelFolder]) -> tuple[str, ...]:
    """Returns several targets as the order of the findings, where the folders name those."""
    for folder in folders:
        if len(targets) > 1 and folder.classes:
            if sorted(targets) != sorted(folder.classes.names):
                raise ExportError(
                    f"{folder.label} names its outputs {listed(folder.classes.names)}, and "
                    f"`target=` names {listed(targets)}. Give their columns the same names."
                )
            return tuple(targets)
    return ()


def read_settings(file: Path) -> Mapping[str, Any]:
    """Reads one of a folder's JSON files."""
    try:
        settings = json.loads(file.read_bytes())
    except (OSError, ValueError) as error:
        raise ExportError(f"{file} can't be read: {cause(error).rstrip('.')}.") from error
    if not isinstance(settings, dict):
        raise ExportError(f"{file} holds no JSON object. Save the model again.")
    return settings
