"""Named keys."""

from support.commands import run


def add(file, name, *roles, more=()):
    flags = [it for role in roles for it in ("--role", role)]
    return run("keys", "add", name, *flags, "--keys", file, *more).strip()


def bearer(key):
    return {"authorization": f"Bearer {key}"}
