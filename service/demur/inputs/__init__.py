"""The input kinds: what callers send, as flat float64 rows and then as the members' tensors."""

from demur.bundle.schema import Schema
from demur.inputs.kind import InputKind
from demur.inputs.picture import PictureInput
from demur.inputs.table import TableInput
from demur.inputs.tensor import TensorInput

KINDS: tuple[type[InputKind], ...] = (PictureInput, TableInput, TensorInput)


def input_of(schema: Schema) -> InputKind:
    return next(kind for kind in KINDS if kind.takes(schema))(schema)
