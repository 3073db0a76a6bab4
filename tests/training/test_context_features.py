import numpy as np
import pandas as pd
import pytest

import demur
from demur.errors import DemurError
from support.training import briefly


def test_a_feature_that_is_true_or_false_names_its_rows_subgroup(tmp_path):
    def table(seed):
        random = np.random.default_rng(seed)
        frame = pd.DataFrame({"age": random.normal(size=300), "smoker": random.random(300) < 0.5})
        return frame.assign(y=frame.age + frame.smoker + random.normal(0, 0.3, 300))

    with briefly():
        trained = demur.export.train(table(0), tmp_path / "m", target="y", members=2)
    model = demur.load(demur.calibrate(trained, table(1), target="y", by="smoker"))
    rows = [{"age": 0.1, "smoker": True}]
    with pytest.raises(DemurError, match="in the order of the rows"):
        model.predict(rows, context={"smoker": "false"})
    (prediction,) = model.predict(rows).predictions
    assert "no-promise" not in [reason.code for reason in prediction.reasons]
    assert [prediction] == model.predict(rows, context={"smoker": "true"}).predictions
