"""Five fine-tuned encoders on financial headlines. Run: python -m benchmarks.headlines DATA CACHE

The members are trained into the folder CACHE, unless they are there already.
"""

import string
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from benchmarks import harness, learning
from scipy.stats import binomtest
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import demur
from demur.core.replies import ACTED_ON
from demur.export import export

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
CLASSES = ["bearish", "bullish", "neutral"]
MEMBERS, EPOCHS, BATCH_ROWS = 5, 2, 32
COMPARED_ROWS = 300
MAX_ERROR = 0.1
# Made up for this benchmark, about the model's own subject, which makes them harder to tell.
OTHER_LANGUAGES = [
    "Der Autobauer senkt seine Gewinnprognose für das laufende Jahr",
    "Anleger warten gespannt auf die Zinsentscheidung der Notenbank",
    "La banque centrale maintient ses taux directeurs inchangés",
    "Le groupe relève son objectif de chiffre d'affaires annuel",
    "El precio del petróleo cae por tercera semana consecutiva",
    "La aerolínea anuncia pérdidas mayores de lo esperado",
    "La borsa chiude in rialzo trainata dai titoli bancari",
    "Il governo rivede al ribasso le stime di crescita",
    "A mineradora aprova o pagamento de dividendos extraordinários",
    "De winst van de verzekeraar steeg in het derde kwartaal",
    "Akcje spółki spadły po publikacji słabych wyników",
    "Bolaget höjer utdelningen efter ett starkt kvartal",
    "Merkez bankasi faiz oranini sabit tuttu",
    "Harga saham naik setelah laporan laba perusahaan",
    "Акции банка выросли после публикации отчёта",
    "Το χρηματιστήριο έκλεισε με άνοδο",  # noqa: RUF001
    "央行宣布下调存款准备金率",
    "日経平均は三日続けて値下がりした",
    "반도체 수출이 크게 늘었다",
    "शेयर बाज़ार में भारी गिरावट दर्ज की गई",
]


def split(texts: Path) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Half of the rows train, a quarter calibrate, and a quarter test. Their order is random."""
    table = pd.read_csv(texts / "financial_tweets.csv", keep_default_na=False)
    return table[:3000], table[3000:4500], table[4500:]


def batches_by_length(lengths: np.ndarray, random: np.random.Generator) -> list[np.ndarray]:
    by_length = np.argsort(lengths + random.uniform(0, 3, len(lengths)))
    batches = np.array_split(by_length, len(lengths) // BATCH_ROWS)
    return [batches[place] for place in random.permutation(len(batches))]


def fine_tune(rows: pd.DataFrame, folder: Path, seed: int) -> None:
    torch.manual_seed(seed)
    random = np.random.default_rng(seed)
    tokenizer = AutoTokenizer.from_pretrained(ENCODER)
    network = AutoModelForSequenceClassification.from_pretrained(
        ENCODER,
        id2label=dict(enumerate(CLASSES)),
        label2id={name: place for place, name in enumerate(CLASSES)},
    ).train()
    # Half of the weights, of which a few thousand headlines would move very few.
    network.get_input_embeddings().requires_grad_(False)

    texts = rows.text.to_numpy()
    labels = torch.tensor([CLASSES.index(label) for label in rows.label])
    lengths = np.array([len(ids) for ids in tokenizer(list(texts)).input_ids])
    batches = [batch for _ in range(EPOCHS) for batch in batches_by_length(lengths, random)]
    optimiser = torch.optim.AdamW(network.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, 2e-4, total_steps=len(batches), pct_start=0.1, anneal_strategy="linear"
    )
    for batch in batches:
        tokens = tokenizer(list(texts[batch]), padding=True, return_tensors="pt")
        with torch.autocast("cpu", torch.bfloat16):
            loss = network(**tokens, labels=labels[batch]).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
    tokenizer.save_pretrained(folder)
    network.save_pretrained(folder)


def trained_members(rows: pd.DataFrame, root: Path) -> list[Path]:
    folders = [root / f"member_{seed}" for seed in range(MEMBERS)]
    for seed, folder in enumerate(folders):
        if not (folder / "model.safetensors").exists():
            fine_tune(rows, folder, seed)
    return folders


def own_probabilities(folders: list[Path], texts: list[str]) -> np.ndarray:
    """The members' mean, as `transformers` gives it for each text alone."""
    by_member = []
    for folder in folders:
        tokenizer = AutoTokenizer.from_pretrained(folder)
        network = AutoModelForSequenceClassification.from_pretrained(folder)
        with torch.no_grad():
            logits = [network(**tokenizer(text, return_tensors="pt")).logits for text in texts]
        by_member.append(torch.cat(logits).softmax(dim=1).numpy())
    return np.mean(by_member, axis=0)


def strange_texts(texts: Path, headlines: list[str]) -> dict[str, list[str]]:
    random = np.random.default_rng(1)
    titles = pd.read_csv(texts / "medical_titles.csv", keep_default_na=False).text

    def keys() -> str:
        return "".join(random.choice(list(string.ascii_lowercase), random.integers(3, 10)))

    return {
        # Every fifth title was used to choose the method.
        "Medical titles": list(titles[titles.index % 5 > 0]),
        "Headlines in other languages": OTHER_LANGUAGES,
        "Characters shuffled": ["".join(random.permutation(list(text))) for text in headlines],
        "Random keys": [" ".join(keys() for _ in text.split()) for text in headlines],
        "UTF-8 read as UTF-16": [text.encode().decode("utf-16", "replace") for text in headlines],
        "One word repeated": [f"{random.choice(text.split())} " * 12 for text in headlines],
        "Words shuffled": [" ".join(random.permutation(text.split())) for text in headlines],
    }


def shares_held(answers: pd.DataFrame, thresholds: list[float]) -> list[str]:
    """The share beyond each threshold on novelty, and then that which isn't acted on."""
    shares = [(answers.novelty > threshold).mean() for threshold in thresholds]
    return [f"{share:.1%}" for share in (*shares, 1 - answers.decision.isin(ACTED_ON).mean())]


def show_promise(answers: pd.DataFrame, test: pd.DataFrame) -> None:
    is_wrong = answers.label != test.label
    traded = is_wrong[answers.decision == "trade"]
    low, high = binomtest(int(traded.sum()), len(traded)).proportion_ci()
    print(
        f"Promised {MAX_ERROR:.0%}. Of the test rows, {len(traded) / len(test):.1%} trade, with an "
        f"error of {traded.mean():.1%} ({low:.1%} to {high:.1%}). That of all is "
        f"{is_wrong.mean():.1%}.\n"
    )


def main(texts: Path, cache: Path, model: Path) -> None:
    train, held, test = split(texts)
    folders = trained_members(train, cache)
    exported = demur.load(export(folders, model, text_column="text", data=train))
    compared = test[:COMPARED_ROWS]
    served = exported.predict_frame(compared)[[f"mean_{name}" for name in CLASSES]].to_numpy()
    expected = own_probabilities(folders, list(compared.text))
    print(f"Largest difference from transformers: {abs(served - expected).max():.1e}\n")

    calibrated = demur.load(demur.calibrate(model, held, target="label", max_error=MAX_ERROR))
    answers = calibrated.predict_frame(test, detail=True)
    show_promise(answers, test)

    # Calibration changes the thresholds on novelty, and not its values.
    gates = (version.metadata()["gate"] for version in (exported, calibrated))
    thresholds = [gate["novelty"]["human-review"] for gate in gates]
    lines = [["Test headlines", len(test), *shares_held(answers, thresholds)]]
    for name, rows in strange_texts(texts, list(test.text[:100])).items():
        answers = calibrated.predict_frame(pd.DataFrame({"text": rows}), detail=True)
        lines.append([name, len(rows), *shares_held(answers, thresholds)])
    header = ["Texts", "Rows", "Held for novelty, as exported", "Once calibrated", "Not acted on"]
    print(harness.table(header, lines))


if __name__ == "__main__":
    parser = learning.data_parser(__doc__)
    parser.add_argument("cache", type=Path, help="a folder for the trained members")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        main(arguments.data / "texts", arguments.cache, Path(folder, "headlines"))
