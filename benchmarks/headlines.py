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
MAX_ERRORS = (0.1, 0.05)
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


def shares_held(answers: pd.DataFrame) -> str:
    """The share that novelty holds back, and in brackets that which isn't acted on at all."""
    is_novel = answers.reasons.str.contains("novelty")
    return f"{is_novel.mean():.1%} ({(~answers.decision.isin(ACTED_ON)).mean():.1%})"


def promise_line(max_error: float, answers: pd.DataFrame, test: pd.DataFrame) -> list[str]:
    wrong = (answers.label != test.label)[answers.decision == "trade"]
    low, high = binomtest(int(wrong.sum()), len(wrong)).proportion_ci()
    error = f"{wrong.mean():.1%} ({low:.1%} to {high:.1%})"
    return [f"{max_error:.0%}", f"{len(wrong) / len(test):.1%}", error]


def main(texts: Path, cache: Path, model: Path) -> None:
    train, held, test = split(texts)
    folders = trained_members(train, cache)
    exported = export(folders, model, text_column="text", data=train, target="label")
    versions = {"As exported": exported}
    for max_error in MAX_ERRORS:
        version = demur.calibrate(exported, held, target="label", max_error=max_error)
        versions[f"`--max-error {max_error}`"] = version
    of_test = {name: demur.load(version).predict_frame(test) for name, version in versions.items()}

    as_exported, *promised = of_test.values()
    served = as_exported[[f"mean_{name}" for name in CLASSES]][:COMPARED_ROWS].to_numpy()
    expected = own_probabilities(folders, list(test.text[:COMPARED_ROWS]))
    print(f"Largest difference from transformers: {abs(served - expected).max():.1e}")
    print(f"Error on all test headlines: {(as_exported.label != test.label).mean():.1%}\n")
    lines = list(map(promise_line, MAX_ERRORS, promised, [test] * len(promised)))
    print(harness.table(["Promised", "Traded", "Error among those"], lines), end="\n\n")

    shown = list(versions)[:2]
    models = [demur.load(versions[name]) for name in shown]
    lines = [["Test headlines", len(test), *(shares_held(of_test[name]) for name in shown)]]
    for name, rows in strange_texts(texts, list(test.text[:100])).items():
        answers = (loaded.predict_frame(pd.DataFrame({"text": rows})) for loaded in models)
        lines.append([name, len(rows), *map(shares_held, answers)])
    print(harness.table(["Texts", "Rows", *shown], lines))


if __name__ == "__main__":
    parser = learning.data_parser(__doc__)
    parser.add_argument("cache", type=Path, help="a folder for the trained members")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        main(arguments.data / "texts", arguments.cache, Path(folder, "headlines"))
