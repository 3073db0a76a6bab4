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
_SLIPS = {"temp": lambda it: it * 1.8 + 32, "crea": lambda it: it * 88.4, "age": lambda it: it * 12}
_SLIP_LABELS = {
    "temp": "temperature in Fahrenheit",
    "crea": "creatinine in µmol/L",
    "age": "age in months",
}


def answerable(model: Path, rows: pd.DataFrame) -> pd.DataFrame:
    """Without the rare rows that lack a feature which training always had: those get 422."""
    schema = demur.load(model).metadata()["schema"]
    return rows.dropna(subset=[it for it in schema["features"] if it not in schema["imputation"]])


def chances(model: Path, rows: pd.DataFrame) -> np.ndarray:
    return np.array([it.mean["1"] for it in demur.load(model).predict(rows).predictions])


def with_mapie(model: Path, held: pd.DataFrame, test: pd.DataFrame) -> dict[str, float]:
    """The same members and rows, under each of its procedures that suits ordered thresholds.

    A trade is a claim to be right, so 10% error among trades is 90% precision of that claim.
    """

    def sure_and_right(rows: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        chance = chances(model, rows)
        sure = np.maximum(chance, 1 - chance)
        return np.stack([1 - sure, sure], axis=1), (chance > 0.5) == rows[TARGET].to_numpy()

    found, (sure, right) = {}, sure_and_right(test)
    for method in ("bonferroni_holm", "fixed_sequence"):
        controller = BinaryClassificationController(
            np.asarray, "precision", 0.9, 0.9, "auto", np.linspace(0.5, 0.95, 46), method
        )
        with warnings.catch_warnings(action="ignore"):
            held_sure, held_right = sure_and_right(held)
            controller.calibrate(held_sure, held_right.astype(int))
        trades = sure[:, 1] >= (controller.best_predict_param or np.inf)
        found[f"MAPIE ({method}): share traded"] = trades.mean()
        found[f"MAPIE ({method}): error rate among trades"] = (~right[trades]).sum() / max(
            trades.sum(), 1
        )
    return found


def slips(model: Path, test: pd.DataFrame) -> dict[str, float]:
    found, loaded = {}, demur.load(model)
    for name, slip in _SLIPS.items():
        rows = test.dropna(subset=name)
        found[f"Wrong unit caught: {_SLIP_LABELS[name]}"] = np.mean(
            [
                any(why.feature == name and why.decision == "abstain" for why in it.reasons)
                for it in loaded.predict(rows.assign(**{name: slip(rows[name])})).predictions
            ]
        )
    return found


def support2(source: Path, seed: int) -> dict[str, float]:
    rows = pd.read_csv(source).sample(frac=1, random_state=seed)
    parts = {"train": rows[:5000], "held": rows[5000:7000], "test": rows[7000:]}
    with tempfile.TemporaryDirectory() as directory:
        train, held, test = (
            learning.saved(parts[it], Path(directory, f"{it}.csv")) for it in parts
        )
        model, target = Path(directory, "m"), ("--target", TARGET)
        learning.command("train", train, *target, "--features", FEATURES, "--out", model)
        learning.command("calibrate", model, held, *target, "--max-error", 0.1)
        before, after = (
            learning.command("evaluate", model / v, test, *target, "--json") for v in "12"
        )
        parts = {name: answerable(model, own) for name, own in parts.items()}
        return {
            "AUROC": roc_auc_score(parts["test"][TARGET], chances(model, parts["test"])),
            "ECE before calibration": before["ensemble"]["ece"],
            "ECE after calibration": after["ensemble"]["ece"],
            "Error rate among all rows": 1 - after["ensemble"]["accuracy"],
            "Share traded": after["decisions"]["trade"]["share"],
            "Error rate among trades": after["decisions"]["trade"]["error"],
            **with_mapie(model / "1", parts["held"], parts["test"]),
            "Share of unaltered rows that abstain": after["decisions"]["abstain"]["share"],
            **slips(model, parts["test"]),
        }


def heart(source: Path) -> str:
    rows = pd.read_csv(source).sample(frac=1, random_state=0)
    known = rows[rows.hospital.isin(["cleveland", "hungary"])].drop(columns="hospital")
    others = rows[rows.hospital.isin(["switzerland", "va_long_beach"])]
    asked = pd.concat([known[500:].assign(hospital="cleveland and hungary, unseen"), others])
    with tempfile.TemporaryDirectory() as directory:
        model, file, target = (
            Path(directory, "m"),
            Path(directory, "a.csv"),
            ("--target", "disease"),
        )
        learning.command("train", learning.saved(known[:350], file), *target, "--out", model)
        learning.command("calibrate", model, learning.saved(known[350:500], file), *target)
        loaded, lines = demur.load(model), []
        for hospital, own in asked.groupby("hospital"):
            answers = pd.DataFrame([answer(loaded, own[at : at + 1]) for at in range(len(own))])
            trades = answers[answers.decision == "trade"]
            shares = [np.mean(answers.decision == it) for it in (*DECISIONS, "refused")]
            blamed = ", ".join(answers.feature.value_counts().index[:2])
            errors = f"{trades.wrong.sum()} of {len(trades)}"
            lines.append([hospital, len(own), *(f"{it:.0%}" for it in shares), errors, blamed])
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
        (it,) = model.predict(row).predictions
    except demur.DemurError as error:  # a gap where training had none
        return {"decision": "refused", "wrong": False, "feature": error.feature}
    feature = next((why.feature for why in it.reasons if why.feature), None)
    return {
        "decision": it.decision,
        "wrong": it.label != str(row.disease.item()),
        "feature": feature,
    }


def main() -> None:
    parser = learning.data_parser(__doc__)
    parser.add_argument("--shuffles", type=int, default=10)
    options = parser.parse_args()
    work = partial(support2, options.data / "clinical/support2.csv")
    found = pd.DataFrame(learning.in_parallel(work, range(options.shuffles)))
    lines = [
        [name, f"{it.mean():.3f}", f"{it.min():.3f} to {it.max():.3f}"]
        for name, it in found.items()
    ]
    print(harness.table(["SUPPORT2", "Mean", "Range"], lines), end="\n\n")
    learning.one_core()
    print(heart(options.data / "clinical/heart_disease.csv"))


if __name__ == "__main__":
    main()
