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
ProviderOption = Annotated[
    Provider, Option(envvar="DEMUR_PROVIDER", help="Where the members run. auto takes the faster.")
]
FanoutOption = Annotated[
    Fanout, Option(envvar="DEMUR_FANOUT", help="All members in one graph, or each on a thread.")
]
Decimal = Annotated[
    str | None, Option(metavar=".|,", help="The decimal mark, where 1,234 could be read both ways.")
]
Target = Annotated[
    str | None,
    Option(metavar="COL", help="The column with the true answers, or several as a,b."),
]
Out = Annotated[Path, Option(help="models/NAME. Its next version is written.")]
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
    str, Option(envvar="DEMUR_DEVICES", metavar="0,1", help="The GPUs to spread members over.")
]
CudaGraphs = Annotated[
    bool, Option("--cuda-graphs", envvar="DEMUR_CUDA_GRAPHS", help="Replay captured CUDA graphs.")
]
Tf32 = Annotated[
    bool, Option("--tf32", envvar="DEMUR_TF32", help="Allow NVIDIA's less precise products.")
]
JournalUrl = Annotated[
    str, Option("--journal", envvar="DEMUR_JOURNAL", metavar="URL", help="As given to demur serve.")
]
ModelName = Annotated[str, Argument(help="The model's name.")]
Where = Annotated[
    list[str] | None,
    Option(metavar="KEY=VALUE", help="Only the rows with this context. Repeat it to narrow."),
]
Who = Annotated[
    str | None, Option(metavar="NAME", help="For the record. Default: your name on this machine.")
]
Why = Annotated[str, Option(metavar="TEXT", help="The reason, for the record.")]


def open_journal(url: str) -> "closing[Database]":
    from demur.journal.storage.database import Database

    return closing(Database.open(url))


def model_name(model: str) -> str:
    """Other commands take models/NAME, so those that need only the name do too."""
    return Path(model).name


def device_list(text: str) -> tuple[int, ...]:
    parts = [part.strip() for part in text.split(",")]
    if not all(part.isdecimal() for part in parts):
        raise ProviderError(f"--devices is {quoted(text)}. Give GPUs' numbers, as in 0,1.")
    return tuple(map(int, parts))
