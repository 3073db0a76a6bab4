"""`demur keys`."""

import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from demur.cli.options import model_name
from demur.cli.terminal import printable
from demur.core.confinement import Confinement
from demur.core.context import where_from_pairs
from demur.core.names import loose
from demur.errors import KeysError
from demur.people import Role

app = Typer(help="Give out and revoke named keys.", no_args_is_help=True, rich_markup_mode=None)

File = Annotated[
    Path,
    Option(
        "--keys",
        envvar="DEMUR_KEYS",
        metavar="FILE",
        help="The file of keys, as given to `demur serve`.",
    ),
]
Holder = Annotated[str, Argument(help="The person or system that holds the key.")]

log = logging.getLogger("demur")


@app.command()
def add(
    name: Holder,
    role: Annotated[list[Role], Option(help="What the key may do. Repeat it for several.")],
    keys: File,
    user_header: Annotated[
        str | None,
        Option(metavar="HEADER", help="For a sign-on proxy: the header that names its user."),
    ] = None,
    model: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Confine the key to this model. Repeat it for several."),
    ] = None,
    where: Annotated[
        list[str] | None,
        Option(
            metavar="KEY=VALUE",
            help="Confine the key to rows with this context, such as site=north. Repeat it for "
            "rows that have several values at once.",
        ),
    ] = None,
) -> None:
    """Print a new key, and store only its hash."""
    from demur.server import key_file

    confinement = _confinement(model or [], where or [])
    is_new = not keys.exists()
    print(key_file.add(keys, name, role, user_header, confinement))
    if is_new:
        log.info("Began a new file of keys. Serve with --keys %s.", keys)
    log.info("Only the key's hash is stored, so it can't be shown again.")
    if confinement.is_confined:
        log.info(
            "It is confined to %s. While such a key is in use, /metrics needs one that isn't.",
            printable(str(confinement)),
        )


def _confinement(models: list[str], pairs: list[str]) -> Confinement:
    names = [model_name(model.strip()) for model in models]
    if not all(names):
        raise KeysError("--model is empty. Give a model's name, or leave it out for all models.")
    named = [loose(pair.partition("=")[0]) for pair in pairs]
    if len(set(named)) < len(named):
        raise KeysError("--where names one key twice. A key serves one site, so add one for each.")
    where = where_from_pairs([pair.strip() for pair in pairs])
    return Confinement(models=tuple(dict.fromkeys(names)), where=where)


@app.command()
def revoke(name: Holder, keys: File) -> None:
    """Revoke a key. Running servers refuse it from their next request on."""
    from demur.server import key_file

    key_file.revoke(keys, name)
    print(printable(f"The key of {name} is revoked."))


@app.command("list")
def list_keys(keys: File) -> None:
    """Show each key's name and roles, and what it is confined to."""
    from demur.server import key_file

    for key in key_file.read(keys):
        proxy = f", for the users named in {key.user_header}" if key.user_header else ""
        ended = f", REVOKED {key.revoked}" if key.revoked else ""
        confined = f", confined to {key.confinement}" if key.confinement.is_confined else ""
        granted = f"{' '.join(key.roles)}{proxy}{confined}"
        print(printable(f"{key.name}: {granted}, added {key.created}{ended}"))
