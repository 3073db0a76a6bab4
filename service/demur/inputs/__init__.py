"""The input kinds, which turn what callers send into a Batch, and a Batch into members' tensors."""

from demur.bundle.schema import Schema
from demur.errors import BundleError, listed, quoted
from demur.inputs.beside import BesideInput
from demur.inputs.kind import InputKind
from demur.inputs.picture import PictureInput
from demur.inputs.sequence import SequenceInput
from demur.inputs.table import TableInput
from demur.inputs.tensor import TensorInput
from demur.inputs.text import TextInput

# A new kind is a file here, and a line below. A schema that names no kind has the first that
# takes it.
KINDS: dict[str, type[InputKind]] = {
    PictureInput.name: PictureInput,
    SequenceInput.name: SequenceInput,
    TextInput.name: TextInput,
    TableInput.name: TableInput,
    TensorInput.name: TensorInput,
}


def input_of(schema: Schema) -> InputKind:
    """Returns the input kind that reads rows for this schema."""
    if schema.beside:
        return BesideInput(schema, main=input_of(schema.without_values()))
    if schema.kind is None:
        return next(kind for kind in KINDS.values() if kind.takes(schema))(schema)
    if schema.kind not in KINDS:
        raise BundleError(
            f"There is no input kind {quoted(schema.kind)}, only {listed(list(KINDS))}. "
            "If a later release made this model, upgrade Demur."
        )
    return KINDS[schema.kind](schema)
