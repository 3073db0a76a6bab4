"""The input kinds, which turn what callers send into a Batch, and a Batch into members' tensors."""

from demur.bundle.schema import Schema
from demur.inputs.kind import InputKind
from demur.inputs.picture import PictureInput
from demur.inputs.table import TableInput
from demur.inputs.tensor import TensorInput

# The first that takes a bundle's schema is its kind.
KINDS: list[type[InputKind]] = [PictureInput, TableInput, TensorInput]


def input_of(schema: Schema) -> InputKind:
    """Returns the input kind that reads rows for this schema."""
    return next(kind for kind in KINDS if kind.takes(schema))(schema)
