"""What every peer computes: the members in one fused graph, decomposed, with one threshold."""

import os
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime

MEMBERS = 5
# Of one row. benchmarks.compression sets it, for members of a real size.
SHAPE = [int(size) for size in os.environ.get("SHAPE", "32").split(",")]


def _of_classes(logits: np.ndarray) -> dict[str, np.ndarray]:
    weights = np.exp(logits - logits.max(axis=2, keepdims=True), dtype=np.float64)
    chances = weights / weights.sum(axis=2, keepdims=True)
    means = {f"mean_{place}": mean for place, mean in enumerate(chances.mean(axis=0).T)}
    return means | {"epistemic_variance": chances.var(axis=0).sum(axis=1)}


class Ensemble:
    def __init__(self) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(
            os.environ["GRAPH"], options, ["CPUExecutionProvider"]
        )

    def columns(self, rows: Any) -> dict[str, np.ndarray]:
        rows = np.asarray(rows, np.float32)
        outputs = self._session.run(None, {"input_0": rows})[0].reshape(MEMBERS, len(rows), -1)
        if outputs.shape[2] > 2:
            return _of_classes(outputs)
        means = outputs[..., 0].astype(np.float64)
        mean = means.sum(axis=0) / MEMBERS
        aleatoric = np.exp(outputs[..., 1], dtype=np.float64).sum(axis=0) / MEMBERS
        epistemic = ((means - mean) ** 2).sum(axis=0) / MEMBERS
        return {
            "mean": mean,
            "aleatoric_variance": aleatoric,
            "epistemic_variance": epistemic,
            "total_variance": aleatoric + epistemic,
        }

    def raw(self, body: bytes) -> bytes:
        """Bare floats in and out, with no header, which is the least that binary can cost."""
        columns = self.columns(np.frombuffer(body, np.float32).reshape(-1, *SHAPE))
        trades = columns["epistemic_variance"] < 1
        return np.array([*columns.values(), trades]).tobytes()

    def predictions(self, rows: Any) -> list[dict[str, Any]]:
        columns = (column.tolist() for column in self.columns(rows).values())
        return [
            {
                "mean": mean,
                "aleatoric_variance": aleatoric,
                "epistemic_variance": epistemic,
                "total_variance": total,
                "decision": "trade" if epistemic < 1 else "abstain",
            }
            for mean, aleatoric, epistemic, total in zip(*columns, strict=True)
        ]
