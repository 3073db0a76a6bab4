"""Keeps torch's work from showing: on the console, or in the caller's random numbers."""

import contextlib
import io
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch.distributions import Distribution


@contextlib.contextmanager
def isolated() -> Iterator[None]:
    """Runs torch quietly and plainly. It changes the whole process, so it is not for threads."""
    with (
        _silent(),
        torch.random.fork_rng(devices=[]),
        torch.inference_mode(False),
        torch.no_grad(),
        _plain_attention(),
        _uncompiled(),
        _unvalidated_distributions(),
    ):
        yield


@contextlib.contextmanager
def _silent() -> Iterator[None]:
    disabled = logging.root.manager.disable
    with (
        _muted(1),
        _muted(2),
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()),
        warnings.catch_warnings(action="ignore"),
    ):
        logging.disable()
        try:
            yield
        finally:
            logging.disable(disabled)


@contextlib.contextmanager
def _muted(descriptor: int) -> Iterator[None]:
    """Mutes a file descriptor, to which torch's C++ side prints whole graphs."""
    sys.stdout.flush()
    kept = os.dup(descriptor)
    null = os.open(os.devnull, os.O_WRONLY)
    try:
        os.dup2(null, descriptor)
        yield
    finally:
        os.dup2(kept, descriptor)
        os.close(kept)
        os.close(null)


@contextlib.contextmanager
def _plain_attention() -> Iterator[None]:
    """Turns off the fused Transformer kernel, which has no ONNX form and zeroes padding."""
    enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(enabled)


def _uncompiled() -> contextlib.AbstractContextManager[object]:
    """Turns off @torch.compile, which would take half a minute and a C++ compiler."""
    if "torch._dynamo" not in sys.modules:  # then nothing is compiled, and importing it is slow
        return contextlib.nullcontext()
    stance: contextlib.AbstractContextManager[object] = torch.compiler.set_stance("force_eager")
    return stance


def _unvalidated_distributions() -> contextlib.AbstractContextManager[object]:
    """Turns off the validation of distributions, which branches on values.

    torch's own switch won't do, since it yields to validate_args=True.
    """
    construct = Distribution.__init__

    def unvalidated(self: Distribution, *args: Any, **kwargs: Any) -> None:
        kwargs["validate_args"] = False
        construct(self, *args[:2], **kwargs)

    return mock.patch.object(Distribution, "__init__", unvalidated)
