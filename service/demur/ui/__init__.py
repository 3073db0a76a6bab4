"""The reviewers' page: one document, which loads nothing and talks only to its own server."""

import base64
import hashlib
from functools import cache
from importlib import resources

# Joined into one module, in this order.
_SCRIPTS = (
    "base server charts reasons picture text series case queue verdict answers stops money "
    "breaker challenger audit glance overview confined keys main"
)


@cache
def page() -> tuple[bytes, dict[str, str]]:
    """Returns the page and its headers. It is one piece: a browser sends no API key for parts."""

    def read(name: str) -> str:
        return (resources.files(__name__) / name).read_text(encoding="utf-8")

    script = "\n".join(read(f"{name}.js") for name in _SCRIPTS.split())
    style = read("page.css")
    html = read("page.html").replace("/*style*/", style).replace("/*script*/", script)
    policy = (
        f"default-src 'none'; script-src {_allowed(script)}; style-src {_allowed(style)}; "
        "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'; require-trusted-types-for 'script'"
    )
    return html.encode(), {
        "content-type": "text/html; charset=utf-8",
        "content-security-policy": policy,
        "cache-control": "no-store",
        "x-content-type-options": "nosniff",
    }


def _allowed(source: str) -> str:
    """Returns the hash by which a content security policy allows this script or style."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
