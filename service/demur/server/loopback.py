"""Tells the addresses that only this machine can reach from all others."""

import ipaddress
import re
from functools import lru_cache

_HOST_HEADER = re.compile(rb"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]+))(?::[0-9]*)?")


def is_loopback(host: str) -> bool:
    """No name is looked up, since whoever owns a name decides where it leads."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower().removesuffix(".") == "localhost"


@lru_cache(64)
def is_foreign(host_header: bytes) -> bool:
    """Whether a Host header names anything but loopback. Only programs leave it out."""
    if not host_header:
        return False
    parts = _HOST_HEADER.fullmatch(host_header.strip())
    return parts is None or not is_loopback((parts[1] or parts[2]).decode())
