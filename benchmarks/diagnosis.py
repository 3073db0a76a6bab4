"""A rare diagnosis, on SUPPORT2 and in simulation. Run: python -m benchmarks.diagnosis DATA"""

import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
from benchmarks import clinical, harness, learning, workload
from scipy.special import expit

import demur
from demur.calibration.steps import calibrate
from demur.core.calibration_request import CalibrationRequest
from demur.core.replies import REDUCE, REVIEW
from demur.engine.choices import ON_CPU
from demur.errors import CalibrationError
from demur.export import export
from demur.files.labelled import Labelled
from demur.pipeline.ensemble import Ensemble
from demur.pipeline.predictor import Predictor

SENSITIVITY = 0.8
SPECIFICITY = 0.9
_SIGNAL = np.array([1.5, -1.0, 0.5, 0.0])
_BIAS = -4.6
_ROWS = 2000
_RULES = {
    "`--max-error 0.05`": {"max_error": 0.05},
    "`--sensitivity 0.8`": {"positive": 1, "sensitivity": SENSITIVITY},
    "Both cuts": {"positive": 1, "sensitivity": SENSITIVITY, "specificity": SPECIFICITY},
}


def support2(source: Path, seed: int) -> dict[tuple[str, str], float]:
    rows = pd.read_csv(source).sample(frac=1, random_state=seed)
    rows["early"] = ((rows.hospdead == 1) & (rows.slos <= 4)).astype(int)
    rows = rows[[*clinical.FEATURES.split(","), "early"]]
    results = {}
    with tempfile.TemporaryDirectory() as directory:
        model = Path(directory, "m")
        train = learning.saved(rows[:5000], Path(directory, "train.csv"))
        learning.command("train", train, "--target", "early", "--out", model)
        for rule, options in _RULES.items():
            version = demur.calibrate(model / "1", rows[5000:7000], target="early", **options)
            facts = demur.evaluate(version, rows[7000:], target="early")
            figures = {
                name: figure["value"] for name, figure in facts["diagnosis"]["figures"].items()
            }
            results |= {
                ("AUROC", rule): figures["auroc"],
                ("Sensitivity of the label", rule): figures["sensitivity"],
                ("Specificity of the label", rule): figures["specificity"],
                ("Deaths acted on as survivals", rule): figures["missed"],
                ("Survivals acted on as deaths", rule): figures["false_alarms"],
                ("Rows for review", rule): facts["all_rows"]["decisions"]["human-review"]["share"],
            }
    return results


@dataclass(frozen=True)
class Ward:
    """About 4% of rows are positive. The members are somewhat wrong, and too sure of themselves."""

    skill: bool = True
    visits: bool = False  # a patient has 1 to 8 rows that are nearly alike, with one diagnosis
    named: bool = True  # whether calibration is told of the patients
    sites: int = 0  # the signal is weaker at each further one

    def rows(self, count: int, random: np.random.Generator) -> tuple[Labelled, np.ndarray]:
        """With each row's true chance of being positive."""
        patients = np.arange(count)
        if self.visits:
            patients = patients.repeat(random.integers(1, 9, count))[:count]
        features = random.normal(size=(count, 4))
        site = random.integers(self.sites or 1, size=count)
        chance = expit(features @ _SIGNAL / (1 + site / 2) + _BIAS + site * 0.6)
        truth = (random.random(count) < chance).astype(int)[patients]
        features = features[patients] + self.visits * random.normal(0, 0.1, (count, 4))
        groups = {"patient": patients.astype(str)} if self.visits and self.named else {}
        context = {"site": site.astype(str)} if self.sites else {}
        return Labelled("", features, truth, groups, context=context), chance[patients]

    def ensemble(self, directory: Path) -> Ensemble:
        random = np.random.default_rng(0)
        paths = [directory / f"{member}.onnx" for member in range(5)]
        ideal = 1.7 * (_SIGNAL if self.skill else np.array([0, 0, 0, 1.0]))[:, None]
        for path in paths:
            weight = ideal + random.normal(0, 0.1, ideal.shape)
            bias = np.array([1.7 * _BIAS])
            onnx.save(workload.graph([(weight.astype("f"), bias.astype("f"))]), path)
        data = random.normal(size=(2000, 4))
        return Ensemble(export(paths, directory / "m", head="logits", data=data), ON_CPU)


def simulate(ward: Ward, runs: int, both: bool = True, population: int = 200_000) -> np.ndarray:
    """By run: whether each bound is broken at any site, whether it was refused, and the reviews."""
    everyone, chance = ward.rows(population, np.random.default_rng(1))
    contexts = everyone.contexts
    _, sites = np.unique(everyone.context.get("site", np.zeros(population)), return_inverse=True)
    by_run = []
    request = CalibrationRequest(
        positive="1",
        sensitivity=SENSITIVITY,
        specificity=SPECIFICITY if both else None,
        by="site" if ward.sites else None,
    )
    count = _ROWS * max(ward.sites, 1) * (1 + 3 * ward.visits)
    with tempfile.TemporaryDirectory() as directory:
        ensemble = ward.ensemble(Path(directory))
        outputs = ensemble.outputs(ensemble.input.from_flat(everyone.rows))
        for run in range(runs):
            try:
                bundle = calibrate(
                    ensemble, ward.rows(count, np.random.default_rng([2, run]))[0], request
                )
            except CalibrationError:
                by_run.append((0, 0, 1, 1))
                continue
            gated = Predictor(bundle, ensemble.engine)
            judged = gated.judge(gated.input.from_flat(everyone.rows, contexts), outputs)
            flagged = gated.rule.answers(judged.estimate.mean, judged.estimate.subgroups) == 1
            acted = judged.gate_result.decisions <= REDUCE
            missed, alarms = (
                (np.bincount(sites, weights * acted * wrong) / np.bincount(sites, weights)).max()
                for weights, wrong in ((chance, ~flagged), (1 - chance, flagged))
            )
            reviews = np.mean(judged.gate_result.decisions == REVIEW)
            by_run.append((missed > 1 - SENSITIVITY, both and alarms > 1 - SPECIFICITY, 0, reviews))
    return np.array(by_run, float)


_WARDS = {
    "Independent rows, `--sensitivity` alone": (Ward(), False),
    "Independent rows": (Ward(), True),
    "A model with no skill": (Ward(skill=False), True),
    "Three unlike sites, `--by site`": (Ward(sites=3), True),
    "Repeat visits, `--group-column patient`": (Ward(visits=True), True),
    "Repeat visits, with no id": (Ward(visits=True, named=False), True),
}


def _simulated(runs: int, name: str) -> list[str]:
    ward, both = _WARDS[name]
    shares = [f"{share:.1%}" for share in simulate(ward, runs, both).mean(axis=0)]
    return [name, shares[0], shares[1] if both else "", *shares[2:]]


def main() -> None:
    parser = learning.data_parser(__doc__)
    parser.add_argument("--shuffles", type=int, default=10)
    parser.add_argument("--runs", type=int, default=500)
    options = parser.parse_args()
    work = partial(support2, options.data / "clinical/support2.csv")
    by_shuffle = pd.DataFrame(learning.in_parallel(work, range(options.shuffles)))
    cells = {
        key: f"{values.mean():.2%} ({values.min():.0%} to {values.max():.0%})"
        for key, values in by_shuffle.items()
    }
    names = dict.fromkeys(name for name, _ in cells)
    lines = [[name, *(cells[name, rule] for rule in _RULES)] for name in names]
    print(harness.table(["SUPPORT2", *_RULES], lines), end="\n\n", flush=True)
    header = [
        "Simulation",
        "Sensitivity broken",
        "Specificity broken",
        "Refused",
        "Rows for review",
    ]
    print(harness.table(header, learning.in_parallel(partial(_simulated, options.runs), _WARDS)))


if __name__ == "__main__":
    main()
