"""Made-up headlines, and tiny Hugging Face folders that read them."""

import json
import string
from itertools import chain

import numpy as np
import tokenizers
import torch
import transformers

from support.hugging_face import save_text_model

CLASSES = ["down", "flat", "up"]
MOST_TOKENS = 32
RARE_NAME = "zyxwort"  # which the vocabulary has, as it might any patient's name

_PARTS = [
    ["the bank", "the miner", "a retailer", "the airline", "one insurer", "the carmaker"],
    ["raises", "cuts", "keeps", "doubles", "reviews", "lowers"],
    ["its dividend", "its forecast", "prices", "its outlook", "spending", "the sales target"],
    ["", "again", "after strong results", "as demand falls", "for the third quarter", "today"],
]
_OTHER_WORDS = "patient with acute renal failure and fever was given oxygen in hospital"


def headlines(count, seed=0):
    random = np.random.default_rng(seed)
    return [" ".join(random.choice(part) for part in _PARTS).strip() for _ in range(count)]


def word_pieces(*more_words, **settings):
    words = sorted({*" ".join([*chain(*_PARTS), _OTHER_WORDS]).split(), RARE_NAME, *more_words})
    characters = string.ascii_lowercase + string.digits
    pieces = [*characters, *string.punctuation, *(f"##{character}" for character in characters)]
    tokens = dict.fromkeys(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *pieces, *words])
    vocabulary = {token: place for place, token in enumerate(tokens)}
    return transformers.BertTokenizer(vocab=vocabulary, **settings)


def byte_pairs():
    trained = tokenizers.ByteLevelBPETokenizer()
    special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    trained.train_from_iterator(headlines(100), 400, special_tokens=special, show_progress=False)
    model = json.loads(trained.to_str())["model"]
    merges = list(map(tuple, model["merges"]))
    return transformers.RobertaTokenizer(vocab=model["vocab"], merges=merges)


def save_member(folder, seed, architecture="bert", tokenizer=None, classes=CLASSES, **config):
    if classes:
        config["id2label"] = dict(enumerate(classes))
    save_text_model(folder, seed, architecture, **config)
    if tokenizer is None:
        tokenizer = word_pieces()
    # As training leaves it, so that the saved file would cut and pad every text.
    tokenizer("a text", truncation=True, max_length=6, padding="max_length")
    tokenizer.save_pretrained(folder)
    return folder


def save_members(root, **options):
    return [save_member(root / f"member_{seed}", seed, **options) for seed in range(2)]


def own_logits(folder, texts):
    """What `transformers` gives for each text alone, as (texts, outputs)."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    network = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    with torch.no_grad():
        return torch.cat([network(**tokenizer(text, return_tensors="pt")).logits for text in texts])


def means_of(answers):
    return np.array([list(answer.mean.values()) for answer in answers])
