"""Named keys."""

from support.commands import run


def add(file, name, *roles, more=()):
    flags = [word for role in roles for word in ("--role", role)]
    return run("keys", "add", name, *flags, "--keys", file, *more).strip()


def bearer(key):
    return {"authorization": f"Bearer {key}"}
