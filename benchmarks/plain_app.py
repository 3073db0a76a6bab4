"""Demur's app, for a stock server to run. The variable MODELS names the repository."""

import functools
import gc
import os
from pathlib import Path

from demur.bundle import repository
from demur.engine.choices import EngineOptions
from demur.server.service import Service
from demur.server.settings import Settings
from demur.transports.http.app import create_app
from demur.transports.http.protocol import PredictProtocol

_settings = Settings(repository=Path(os.environ["MODELS"]), engine=EngineOptions(threads=1))
_service = Service(_settings, repository.models(_settings.repository))
_app = create_app(_service)

Protocol = functools.partial(PredictProtocol, _service)


async def app(scope, receive, send):
    if scope["type"] != "lifespan":
        return await _app(scope, receive, send)
    await receive()
    await _service.start()
    gc.freeze()  # as a worker does
    gc.set_threshold(20_000)
    await send({"type": "lifespan.startup.complete"})
    await receive()
    return await send({"type": "lifespan.shutdown.complete"})
