"""`demur keys`."""

import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from demur.cli.terminal import printable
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
) -> None:
    """Print a new key, and store only its hash."""
    from demur.server import key_file

    is_new = not keys.exists()
    print(key_file.add(keys, name, role, user_header))
    if is_new:
        log.info("Began a new file of keys. Serve with --keys %s.", keys)
    log.info("Only the key's hash is stored, so it can't be shown again.")


@app.command()
def revoke(name: Holder, keys: File) -> None:
    """Revoke a key. Running servers refuse it from their next request on."""
    from demur.server import key_file

    key_file.revoke(keys, name)
    print(printable(f"The key of {name} is revoked."))


@app.command("list")
def list_keys(keys: File) -> None:
    """Show each key's name and roles."""
    from demur.server import key_file

    for key in key_file.read(keys):
        proxy = f", for the users named in {key.user_header}" if key.user_header else ""
        ended = f", REVOKED {key.revoked}" if key.revoked else ""
        print(printable(f"{key.name}: {' '.join(key.roles)}{proxy}, added {key.created}{ended}"))
