"""mosec, with msgspec for JSON."""

import os
from typing import Any

import msgspec
from mosec import Server, Worker
from shared import Ensemble

BATCH = int(os.environ["BATCH"])


class Rows(msgspec.Struct):
    instances: list[list[float]]


decode = msgspec.json.Decoder(Rows).decode
encode = msgspec.json.Encoder().encode


class Predict(Worker):
    def __init__(self) -> None:
        super().__init__()
        self._ensemble = Ensemble()

    def deserialize(self, data: bytes) -> Any:
        return decode(data).instances

    def serialize(self, data: Any) -> bytes:
        return encode({"predictions": data})

    def forward(self, data: Any) -> Any:
        if BATCH == 1:
            return self._ensemble.predictions(data)
        predictions = self._ensemble.predictions([row for rows in data for row in rows])
        replies = []
        start = 0
        for rows in data:
            replies.append(predictions[start : start + len(rows)])
            start += len(rows)
        return replies


class Raw(Predict):
    def deserialize(self, data: bytes) -> bytes:
        return data

    serialize = deserialize

    def forward(self, data: bytes) -> bytes:
        return self._ensemble.raw(data)


if __name__ == "__main__":
    server = Server()
    workers = int(os.environ["WORKERS"])
    server.append_worker(
        Raw if "RAW" in os.environ else Predict, num=workers, max_batch_size=BATCH, max_wait_time=1
    )
    server.run()
