"""Options that several commands share."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from demur.engine.choices import Fanout, Provider
from demur.errors import ProviderError, quoted

if TYPE_CHECKING:
    from demur.journal.storage.database import Database

ModelPath = Annotated[
    Path, Argument(help="models/NAME (its current version) or models/NAME/VERSION.")
]
HighestPath = Annotated[
    Path, Argument(help="models/NAME (its highest version) or models/NAME/VERSION.")
]
DataPath = Annotated[
    Path,
    Argument(help="CSV or Parquet, with columns matched by name, .npz, or a folder of pictures."),
]
LabelledPath = Annotated[
    Path | None,
    Argument(
        help="CSV or Parquet, with columns matched by name, .npz, or a folder of pictures. Leave "
        "it out to read the rows from --journal."
    ),
]
RowsJournal = Annotated[
    str | None,
    Option(
        "--journal",
        metavar="URL",
        help="In place of a file, take this journal's rows and outcomes. Keys of context are then "
        "the columns. Without a file, DEMUR_JOURNAL names it too.",
    ),
]
RowsSince = Annotated[
    str | None,
    Option(
        metavar="DATE", help="Of the journal, only rows answered from this date or time, in UTC."
    ),
]
RowsUntil = Annotated[
    str | None,
    Option(metavar="DATE", help="Of the journal, only rows answered before this date or time."),
]
ProviderOption = Annotated[
    Provider,
    Option(
        envvar="DEMUR_PROVIDER",
        help="Where the members run. auto uses a GPU only where it is faster than the CPU.",
    ),
]
FanoutOption = Annotated[
    Fanout,
    Option(
        envvar="DEMUR_FANOUT",
        help="How the members run: fused into one graph, or each on a thread of its own.",
    ),
]
Decimal = Annotated[
    str | None, Option(metavar=".|,", help="The decimal mark, where 1,234 could be read both ways.")
]
SequenceColumn = Annotated[
    str | None,
    Option(
        metavar="COL",
        help="In a table with a line for each step, the column that tells the sequences apart. "
        "A model remembers the one of its export.",
    ),
]
StepColumn = Annotated[
    str | None,
    Option(metavar="COL", help="In such a table, the numbers or times that order the steps."),
]
Target = Annotated[
    str | None,
    Option(metavar="COL", help="The column with the true answers, or several as a,b."),
]
Out = Annotated[
    Path, Option(help="The model's folder, as in models/NAME. Its next version is written.")
]
Seed = Annotated[int, Option(metavar="N", help="The same seed gives the same members.")]
Tolerance = Annotated[
    str | None,
    Option(
        metavar="X",
        help="For regression: the distance that is an error, or one for each target as X,Y.",
    ),
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Devices = Annotated[
    str,
    Option(
        envvar="DEMUR_DEVICES",
        metavar="0,1",
        help="The GPUs to divide the members among. This needs a GPU as --provider.",
    ),
]
CudaGraphs = Annotated[
    bool,
    Option(
        "--cuda-graphs",
        envvar="DEMUR_CUDA_GRAPHS",
        help="Replay captured CUDA graphs, with the provider cuda.",
    ),
]
Tf32 = Annotated[
    bool,
    Option(
        "--tf32",
        envvar="DEMUR_TF32",
        help="Allow NVIDIA's less precise TF32 products, whose rounding can swamp a small "
        "disagreement between members.",
    ),
]
JournalUrl = Annotated[
    str,
    Option(
        "--journal",
        envvar="DEMUR_JOURNAL",
        metavar="URL",
        help="The journal's URL, as given to `demur serve`.",
    ),
]
ModelName = Annotated[str, Argument(help="The model's name.")]
Where = Annotated[
    list[str] | None,
    Option(metavar="KEY=VALUE", help="Only the rows with this context. Repeat it to narrow."),
]
Who = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="The name that goes on record. By default it is your name on this machine.",
    ),
]
Why = Annotated[str, Option(metavar="TEXT", help="The reason, for the record.")]


def open_journal(url: str) -> "closing[Database]":
    """Opens a journal, for a `with` block that closes it."""
    from demur.journal.storage.database import Database

    return closing(Database.open(url))


def model_name(model: str) -> str:
    """Returns NAME from models/NAME, which commands that need only the name take as others do."""
    return Path(model).name


def device_list(text: str) -> tuple[int, ...]:
    """Reads --devices, as in 0,1."""
    parts = [part.strip() for part in text.split(",")]
    if not all(part.isdecimal() for part in parts):
        raise ProviderError(f"--devices is {quoted(text)}. Give GPUs' numbers, as in 0,1.")
    return tuple(map(int, parts))
