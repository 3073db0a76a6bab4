"""SUPPORT2 and heart disease, from their CSV files. Run: python -m benchmarks.clinical DATA"""

import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from benchmarks import harness, learning
from mapie.risk_control import BinaryClassificationController
from sklearn.metrics import roc_auc_score

import demur
from demur.core.replies import DECISIONS

TARGET = "hospdead"
FEATURES = (
    "age,sex,dzgroup,dzclass,num.co,edu,income,scoma,race,hday,diabetes,dementia,ca,meanbp,wblc,"
    "hrt,resp,temp,pafi,alb,bili,crea,sod,ph,glucose,bun,urine,adlp,adls,adlsc"
)
_SLIPS = {
    "temp": lambda celsius: celsius * 1.8 + 32,
    "crea": lambda mg_per_dl: mg_per_dl * 88.4,
    "age": lambda years: years * 12,
}
_SLIP_LABELS = {
    "temp": "temperature in Fahrenheit",
    "crea": "creatinine in µmol/L",
    "age": "age in months",
}


def answerable(model: Path, rows: pd.DataFrame) -> pd.DataFrame:
    """Without the rare rows that lack a feature which training always had: those get 422."""
    schema = demur.load(model).metadata()["schema"]
    return rows.dropna(
        subset=[name for name in schema["features"] if name not in schema["imputation"]]
    )


def chances(model: Path, rows: pd.DataFrame) -> np.ndarray:
    predictions = demur.load(model).predict(rows).predictions
    return np.array([prediction.mean["1"] for prediction in predictions])


def with_mapie(model: Path, held: pd.DataFrame, test: pd.DataFrame) -> dict[str, float]:
    """The same members and rows, under each of its procedures that suits ordered thresholds.

    A trade is a claim to be right, so 10% error among trades is 90% precision of that claim.
    """

    def sure_and_right(rows: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        chance = chances(model, rows)
        sure = np.maximum(chance, 1 - chance)
        return np.stack([1 - sure, sure], axis=1), (chance > 0.5) == rows[TARGET].to_numpy()

    sure, right = sure_and_right(test)
    figures = {}
    for method in ("bonferroni_holm", "fixed_sequence"):
        controller = BinaryClassificationController(
            np.asarray, "precision", 0.9, 0.9, "auto", np.linspace(0.5, 0.95, 46), method
        )
        with warnings.catch_warnings(action="ignore"):
            held_sure, held_right = sure_and_right(held)
            controller.calibrate(held_sure, held_right.astype(int))
        trades = sure[:, 1] >= (controller.best_predict_param or np.inf)
        figures[f"MAPIE ({method}): share traded"] = trades.mean()
        errors = (~right[trades]).sum()
        figures[f"MAPIE ({method}): error rate among trades"] = errors / max(trades.sum(), 1)
    return figures


def slips(model: Path, test: pd.DataFrame) -> dict[str, float]:
    loaded = demur.load(model)
    figures = {}
    for name, slip in _SLIPS.items():
        rows = test.dropna(subset=name)
        predictions = loaded.predict(rows.assign(**{name: slip(rows[name])})).predictions
        caught = [
            any(why.feature == name and why.decision == "abstain" for why in prediction.reasons)
            for prediction in predictions
        ]
        figures[f"Wrong unit caught: {_SLIP_LABELS[name]}"] = np.mean(caught)
    return figures


def support2(source: Path, seed: int) -> dict[str, float]:
    rows = pd.read_csv(source).sample(frac=1, random_state=seed)
    parts = {"train": rows[:5000], "held": rows[5000:7000], "test": rows[7000:]}
    with tempfile.TemporaryDirectory() as directory:
        train, held, test = (
            learning.saved(parts[part], Path(directory, f"{part}.csv")) for part in parts
        )
        model = Path(directory, "m")
        target = ("--target", TARGET)
        learning.command("train", train, *target, "--features", FEATURES, "--out", model)
        learning.command("calibrate", model, held, *target, "--max-error", 0.1)
        before, after = (
            learning.command("evaluate", model / v, test, *target, "--json") for v in "12"
        )
        parts = {name: answerable(model, part) for name, part in parts.items()}
        return {
            "AUROC": roc_auc_score(parts["test"][TARGET], chances(model, parts["test"])),
            "ECE before calibration": before["ensemble"]["ece"],
            "ECE after calibration": after["ensemble"]["ece"],
            "Error rate among all rows": 1 - after["ensemble"]["accuracy"],
            "Share traded": after["all_rows"]["decisions"]["trade"]["share"],
            "Error rate among trades": after["all_rows"]["decisions"]["trade"]["error"],
            **with_mapie(model / "1", parts["held"], parts["test"]),
            "Share of unaltered rows that abstain": after["all_rows"]["decisions"]["abstain"][
                "share"
            ],
            **slips(model, parts["test"]),
        }


def heart(source: Path) -> str:
    rows = pd.read_csv(source).sample(frac=1, random_state=0)
    known = rows[rows.hospital.isin(["cleveland", "hungary"])].drop(columns="hospital")
    others = rows[rows.hospital.isin(["switzerland", "va_long_beach"])]
    asked = pd.concat([known[500:].assign(hospital="cleveland and hungary, unseen"), others])
    with tempfile.TemporaryDirectory() as directory:
        model = Path(directory, "m")
        file = Path(directory, "a.csv")
        target = ("--target", "disease")
        learning.command("train", learning.saved(known[:350], file), *target, "--out", model)
        learning.command("calibrate", model, learning.saved(known[350:500], file), *target)
        loaded = demur.load(model)
        lines = []
        for hospital, patients in asked.groupby("hospital"):
            one_by_one = (patients[row : row + 1] for row in range(len(patients)))
            answers = pd.DataFrame([answer(loaded, patient) for patient in one_by_one])
            trades = answers[answers.decision == "trade"]
            shares = [np.mean(answers.decision == decision) for decision in (*DECISIONS, "refused")]
            blamed = ", ".join(answers.feature.value_counts().index[:2])
            errors = f"{trades.wrong.sum()} of {len(trades)}"
            lines.append(
                [hospital, len(patients), *(f"{share:.0%}" for share in shares), errors, blamed]
            )
    header = [
        "Hospital",
        "Rows",
        *DECISIONS,
        "Refused (422)",
        "Wrong trades",
        "Features named most",
    ]
    return harness.table(header, lines)


def answer(model: demur.Model, row: pd.DataFrame) -> dict[str, object]:
    try:
        (prediction,) = model.predict(row).predictions
    except demur.DemurError as error:  # a gap where training had none
        return {"decision": "refused", "wrong": False, "feature": error.feature}
    feature = next((why.feature for why in prediction.reasons if why.feature), None)
    return {
        "decision": prediction.decision,
        "wrong": prediction.label != str(row.disease.item()),
        "feature": feature,
    }


def main() -> None:
    parser = learning.data_parser(__doc__)
    parser.add_argument("--shuffles", type=int, default=10)
    options = parser.parse_args()
    work = partial(support2, options.data / "clinical/support2.csv")
    by_shuffle = pd.DataFrame(learning.in_parallel(work, range(options.shuffles)))
    lines = [
        [name, f"{values.mean():.3f}", f"{values.min():.3f} to {values.max():.3f}"]
        for name, values in by_shuffle.items()
    ]
    print(harness.table(["SUPPORT2", "Mean", "Range"], lines), end="\n\n")
    learning.one_core()
    print(heart(options.data / "clinical/heart_disease.csv"))


if __name__ == "__main__":
    main()
