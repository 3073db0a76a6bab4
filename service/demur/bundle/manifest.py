"""manifest.json: all that a bundle says about itself.

On disk, the settings of the head and of the rule are keys among the others. In memory, each kind
has a record of its own, which its file declares.
"""

import datetime
import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveFloat,
    SerializationInfo,
    SerializeAsAny,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)

from demur.arrays import Floats
from demur.bundle.schema import Schema
from demur.core.answers import Layout
from demur.core.names import loose
from demur.core.records import (
    Bound,
    Calibration,
    DataSource,
    Fit,
    Promise,
    Record,
    Repeats,
    Student,
    Subgroup,
    Thresholds,
)
from demur.core.replies import ANSWERED_BY
from demur.core.results import Field as ReplyField
from demur.errors import listed, quoted
from demur.heads import HEADS
from demur.heads.head import HeadSettings, HeadType
from demur.rules import RULES, implied_rule
from demur.rules.rule import Rule, RuleSettings
from demur.rules.task import Task

_Values = TypeVar("_Values", float, Floats)

FORMAT_VERSION = 3
NOVELTY_FILE = "novelty.npz"
SHARED_FILE = "shared.onnx"
REPLAY_FILE = "replay.npz"
TRAINING_ROWS_FILE = "training_hashes.npz"
CALIBRATION_ROWS_FILE = "calibration_hashes.npz"
USUAL_INPUTS_FILE = "usual_inputs.npz"
STUDENT_FILE = "student.onnx"

# Every manifest has these keys, with these values unless they are its own head's or rule's.
# The list is closed: the keys of a new kind appear only in the manifests of that kind.
_KEYS_OF_EVERY_KIND: Mapping[str, Any] = {
    "classes": None,
    "noise_variance": None,
    "noise_curves": None,
    "temperature": 1.0,
    "class_offsets": None,
    "logit_scales": None,
    "variance_scale": None,
    "positive": None,
    "cuts": None,
    "edge": None,
}

# No separators, so that a manifest can't point outside its directory.
FileName = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]


class MemberFile(Record):
    file: FileName
    source: str
    weights: str | None = Field(default=None, description="A hash that a new export keeps.")


class Provenance(Record):
    created: str
    libraries: dict[str, str]
    data: DataSource | None = None
    export_error: float = Field(description="Largest difference from the original members.")


class Likeness(Record):
    """Says that each member returns one more value, which serves the novelty signal.

    For these `members`, it is how like the training rows a row's features are, up to 1.
    """

    members: tuple[NonNegativeInt, ...] = Field(min_length=1)
    offset: float
    gain: PositiveFloat

    def least_novelty(self, distance: _Values) -> _Values:
        """Puts a distance, which is 1 less the members' mean likeness, on novelty's scale."""
        return self.offset + self.gain * distance


class ThresholdChange(Record):
    """A person's change of thresholds, made without labelled rows."""

    who: str
    why: str
    of_version: str
    moves: tuple[str, ...]
    lost_promise: str | None


class Manifest(Record):
    """One version of a model. It is read from the flat form on disk, and dumped to that form."""

    format_version: Literal[1, 2, 3] = 1
    method: str = "ensemble"
    head_settings: SerializeAsAny[HeadSettings]
    rule_settings: SerializeAsAny[RuleSettings]
    input_schema: Schema
    targets: tuple[str, ...] = Field(min_length=1)
    likeness: Likeness | None = None
    words: dict[str, str] = Field(default_factory=dict, description="For people, by decision.")
    intended_use: str | None = None
    calibration: Calibration | None = None
    promise: Promise | None = None
    gate: Thresholds = Field(default_factory=dict)
    gate_source: Literal["none", "given", "provisional", "calibrated", "certified"] = "none"
    change: ThresholdChange | None = None
    members: tuple[MemberFile, ...] = Field(min_length=2)
    student: Student | None = None
    sha256: dict[FileName, str] = Field(default_factory=dict)
    provenance: Provenance

    @model_validator(mode="before")
    @classmethod
    def _from_flat(cls, stored: Any) -> Any:
        """Gathers the head's and the rule's keys. Any that is nobody's stays, and is refused."""
        if not isinstance(stored, Mapping) or isinstance(stored.get("head_settings"), HeadSettings):
            return stored
        keys = {
            key: value
            for key, value in stored.items()
            if key not in _KEYS_OF_EVERY_KIND or value != _KEYS_OF_EVERY_KIND[key]
        }
        if not keys.keys().isdisjoint({"head_settings", "rule_settings"}):
            raise ValueError("head_settings and rule_settings are no keys of a stored manifest")
        head = _registered("head", keys.pop("head", None), HEADS)
        rule = _registered("rule", keys.pop("rule", implied_rule(keys, head)), RULES)
        head_settings = head.settings_type.from_stored(head.name, keys)
        rule_settings = rule.settings_type.from_stored(rule.name, keys)
        taken = head_settings.stored_keys() | rule_settings.stored_keys()
        others = {key: value for key, value in keys.items() if key not in taken}
        return {"head_settings": head_settings, "rule_settings": rule_settings, **others}

    @model_serializer(mode="wrap")
    def _to_flat(self, dump: SerializerFunctionWrapHandler, how: SerializationInfo) -> Any:
        common = dump(self)
        head, rule = common.pop("head_settings"), common.pop("rule_settings")
        names = {"head": head.pop("name"), "rule": rule.pop("name")}
        if names["rule"] == implied_rule(rule, self.head_type):
            del names["rule"]
        first = {key: common.pop(key) for key in ("format_version", "method") if key in common}
        unused = {} if how.exclude_defaults else _KEYS_OF_EVERY_KIND
        return {**first, **names, **unused, **head, **rule, **common}

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if not issubclass(self.head_type, self.rule_type.head_type):
            rule, head = self.rule_type.name, self.head_type.name
            raise ValueError(f"the rule {rule} doesn't go with the head {head}")
        if self.student and len(self.student.windows) not in (0, 1 + len(self.subgroups)):
            raise ValueError("student needs a window for all rows, and one for each subgroup")
        self.make_task()  # in which each kind checks its own settings
        return self

    @property
    def head_type(self) -> HeadType:
        return HEADS[self.head_settings.name]

    @property
    def rule_type(self) -> type[Rule]:
        return RULES[self.rule_settings.name]

    def make_task(self) -> Task:
        """Makes the head and the rule that serve this version."""
        head = self.head_type(self.head_settings, self.targets, self.calibration)
        return Task(head, self.rule_type(self.rule_settings, head, self.calibration))

    def layout(self, model: str, version: str) -> Layout:
        """Describes the replies of this version."""
        layout = self.make_task().layout(model, version)
        if self.student is None:
            return layout
        return replace(
            layout,
            fields={**layout.fields, ANSWERED_BY: ReplyField(str)},
            table_order=(*layout.table_order, ANSWERED_BY),
        )

    @property
    def resting_student(self) -> Student | None:
        """The student without its windows, which hold only for one gate."""
        return self.student and self.student.model_copy(update={"windows": ()})

    @property
    def classes(self) -> tuple[str, ...] | None:
        """The values that an outcome may have, unless outcomes are numbers."""
        return self.head_settings.outcome_names()

    @property
    def bounds(self) -> list[Bound]:
        """All that is promised. That about trades comes first, and no class has two."""
        return self.rule_type.bounds(self.promise, self.classes or ()) if self.promise else []

    @property
    def subgroups(self) -> tuple[Subgroup, ...]:
        return self.calibration.subgroups if self.calibration else ()

    @property
    def fits(self) -> tuple[Fit, ...]:
        return self.calibration.fits if self.calibration else ()

    @property
    def on_paper(self) -> bool:
        """Whether any of its rows abstain for lack of skill."""
        return any(fit.why_no_skill for fit in self.fits)

    @property
    def by(self) -> str | None:
        """The column that names each row's subgroup."""
        return self.calibration.by if self.calibration else None

    @property
    def time_column(self) -> str | None:
        return self.calibration.time_column if self.calibration else None

    @property
    def repeats(self) -> Repeats | None:
        return self.calibration.repeats if self.calibration else None

    @property
    def member_marks(self) -> frozenset[str]:
        """Two versions have a member in common if they share one of these. Stops store them."""
        shared = self.sha256.get(SHARED_FILE, "")[:16]
        files = (self.sha256[member.file][:16] + shared for member in self.members)
        return frozenset([*files, *(member.weights for member in self.members if member.weights)])

    @property
    def context_columns(self) -> list[str]:
        """The columns that calibration was given, which live rows should carry, and `amounts`."""
        groups = self.calibration.group_columns if self.calibration else ()
        named = [column for column in (self.by, self.time_column, *groups) if column]
        return list(dict.fromkeys([*named, *self.amounts]))

    def spare_columns(self, columns: Sequence[str]) -> list[str]:
        """Picks those of a table's columns that are none of its features, targets or context."""
        schema = self.input_schema
        channels = schema.steps.channels if schema.steps else ()
        own = set(map(loose, [*(schema.features or ()), *channels, *self.targets]))
        return [
            column
            for column in columns
            if loose(column) not in own and column not in self.context_columns
        ]

    @property
    def amounts(self) -> list[str]:
        """The columns of context that hold numbers, and that a row may lack."""
        return list(self.rule_type.amounts)

    @property
    def fingerprint(self) -> str:
        """A hash of what it says, which holds the hashes of all else, however it was saved."""
        content = json.dumps(self.model_dump(mode="json", exclude_defaults=True), sort_keys=True)
        return hashlib.sha256(content.encode()).hexdigest()

    def changed(self, **fields: Any) -> "Manifest":
        """Returns a copy with these fields, and checks it."""
        return Manifest(**{**dict(self), **fields})


_Kind = TypeVar("_Kind")


def _registered(key: str, name: object, kinds: Mapping[str, _Kind]) -> _Kind:
    if not isinstance(name, str) or name not in kinds:
        raise ValueError(f"{key} is {quoted(name)}, and must be one of {listed(list(kinds))}")
    return kinds[name]


def now() -> str:
    """Gives the time, as `Provenance.created` holds it."""
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
