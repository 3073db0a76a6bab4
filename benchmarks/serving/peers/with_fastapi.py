"""FastAPI with msgspec, FastAPI with pydantic, and an ASGI handler that does nothing."""

from typing import Any

import msgspec
from fastapi import FastAPI, Request, Response
from pydantic import BaseModel
from shared import Ensemble

app = FastAPI(
    telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False}
)
ensemble = Ensemble()


class Rows(msgspec.Struct):
    instances: list[list[float]]


decode = msgspec.json.Decoder(Rows).decode
encode = msgspec.json.Encoder().encode


@app.post("/msgspec")
async def with_msgspec(request: Request) -> Response:
    predictions = ensemble.predictions(decode(await request.body()).instances)
    return Response(encode({"predictions": predictions}), media_type="application/json")


@app.post("/raw")
async def with_raw(request: Request) -> Response:
    return Response(ensemble.raw(await request.body()), media_type="application/octet-stream")


class Body(BaseModel):
    instances: list[list[float]]


class Prediction(BaseModel):
    mean: float
    aleatoric_variance: float
    epistemic_variance: float
    total_variance: float
    decision: str


class Reply(BaseModel):
    predictions: list[Prediction]


@app.post("/pydantic", response_model=Reply)
async def with_pydantic(body: Body) -> Any:
    return {"predictions": ensemble.predictions(body.instances)}


async def nothing(scope: Any, receive: Any, send: Any) -> None:
    while (await receive()).get("more_body"):
        pass
    await send(
        {"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"2")]}
    )
    await send({"type": "http.response.body", "body": b"{}"})
