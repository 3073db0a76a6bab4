import json
import shutil
import sys

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import demur
from demur.errors import BundleError, ExportError
from demur.export import export
from demur_export.members.opening import open_members
from support import texts
from support.commands import run
from support.texts import MOST_TOKENS, means_of, own_logits, save_member, save_members

MIXED = [
    *texts.headlines(12, seed=5),
    "a",
    " the bank \n cuts ",
    "Café 東京 🙂",
    "cuts [SEP] [PAD] </s> <pad> prices",
]


def means(version, rows):
    return means_of(demur.load(version).predict(rows).predictions)


def edit_config(folder, **changes):
    file = folder / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def test_the_probabilities_are_those_of_transformers_in_any_batch(news, folders):
    bert, distilbert = (own_logits(folder, MIXED).softmax(1).numpy() for folder in folders)
    expected = (bert + distilbert[:, [1, 2, 0]]) / 2
    model = demur.load(news)
    assert list(model.metadata()["classes"]) == texts.CLASSES
    together = model.predict(MIXED, detail=True).predictions
    alone = [model.predict([text], detail=True).predictions[0] for text in MIXED]
    for answers in (together, alone):
        assert means_of(answers) == pytest.approx(expected, abs=1e-5)
    assert [answer.signals["novelty"] for answer in together] == pytest.approx(
        [answer.signals["novelty"] for answer in alone], abs=1e-4
    )


def test_roberta_reads_two_tokens_fewer_than_it_has_positions(tmp_path):
    members = save_members(
        tmp_path, architecture="roberta", tokenizer=texts.byte_pairs(), classes=None
    )
    options = ("--text-column", "note", "--classes", "no,yes", "--out", tmp_path / "m")
    assert "past 30 tokens" in run("export", *members, *options)
    rows = [*MIXED[:-1], "cuts </s><pad> prices", "the" + " the" * 27]
    expected = np.mean([own_logits(folder, rows).softmax(1).numpy() for folder in members], axis=0)
    assert means(tmp_path / "m", rows) == pytest.approx(expected, abs=1e-5)
    fits, too_long = demur.load(tmp_path / "m").predict([rows[-1], rows[-1] + " the"]).predictions
    assert fits.label in ("no", "yes")
    assert [reason.code for reason in fits.reasons] == ["no-gate"]
    assert (too_long.reasons[0].code, too_long.reasons[0].value) == ("too-long", MOST_TOKENS - 1)


def test_findings_are_matched_by_name(tmp_path):
    members = save_members(tmp_path, problem_type="multi_label_classification")
    order = ["up", "down", "flat"]
    version = export(members, tmp_path / "m", text_column="note", target=order)
    expected = np.mean([own_logits(folder, MIXED).sigmoid().numpy() for folder in members], axis=0)
    assert means(version, MIXED) == pytest.approx(expected[:, [2, 0, 1]], abs=1e-5)
    with pytest.raises(ExportError, match="needs the head multi-label"):
        export(members, tmp_path / "m", text_column="note", head="logits")


def test_a_regression_gives_its_number(tmp_path):
    members = save_members(tmp_path, classes=["LABEL_0"], problem_type="regression")
    version = export(members, tmp_path / "m", text_column="note", noise_variance=1)
    expected = np.mean([own_logits(folder, MIXED).numpy() for folder in members], axis=0)
    answers = demur.load(version).predict(MIXED).predictions
    assert [answer.mean for answer in answers] == pytest.approx(expected.ravel(), abs=1e-5)
    edit_config(members[0], problem_type=None)
    with pytest.raises(ExportError, match="doesn't say what that is"):
        export(members, tmp_path / "m", text_column="note")


def without_head(folder):
    weights = load_file(folder / "model.safetensors")
    kept = {name: value for name, value in weights.items() if "classifier" not in name}
    save_file(kept, folder / "model.safetensors")


def pickled(folder):
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()


def without_tokenizer(folder):
    for file in folder.glob("tokenizer*"):
        file.unlink()


def with_random_tokens(folder):
    backend = texts.byte_pairs().backend_tokenizer
    backend.model.dropout = 0.5
    transformers.PreTrainedTokenizerFast(tokenizer_object=backend).save_pretrained(folder)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (without_head, "classifier.bias.* made at random"),
        (lambda folder: edit_config(folder, architectures=["BertModel"]), "no classification head"),
        (lambda folder: edit_config(folder, auto_map={"AutoModel": "a.B"}), "never runs"),
        (lambda folder: edit_config(folder, label2id={"up": 0, "flat": 1, "down": 2}), "orders"),
        (pickled, "allow_pickle"),
        (without_tokenizer, "holds no tokenizer"),
        (lambda folder: texts.word_pieces("rally").save_pretrained(folder), "different tokenizers"),
        (lambda folder: (folder / "config.json").unlink(), "no config.json"),
    ],
)
def test_a_folder_that_would_answer_wrongly_is_refused(folders, tmp_path, spoil, message):
    spoilt = shutil.copytree(folders[0], tmp_path / "spoilt")
    spoil(spoilt)
    with pytest.raises(ExportError, match=message):
        export([spoilt, folders[1]], tmp_path / "m", text_column="note")


def test_pickled_weights_open_when_they_are_allowed(folders, tmp_path):
    folder = shutil.copytree(folders[0], tmp_path / "pickled")
    pickled(folder)
    (member,) = open_members([folder], [], [], allow_pickle=True).members
    saved = load_file(folders[0] / "model.safetensors")["classifier.weight"]
    assert torch.equal(member.module.network.classifier.weight, saved)


def test_tokens_that_differ_from_those_of_transformers_are_refused(tmp_path):
    members = save_members(tmp_path)
    for folder in members:
        with_random_tokens(folder)
    with pytest.raises(ExportError, match="other tokens"):
        export(members, tmp_path / "m", text_column="note", data=texts.headlines(20))


def test_a_member_that_reads_token_types_otherwise_is_refused(folders, tmp_path):
    """GPT-2 adds an embedding for the zeros that this tokenizer gives, and none without them."""
    decoder = save_member(tmp_path / "decoder", 0, "gpt2")
    with pytest.raises(ExportError, match="decoder needs more than ids and a mask"):
        export([folders[0], decoder], tmp_path / "m", text_column="note")


def test_the_options_must_fit_the_members(folders, tmp_path):
    with pytest.raises(ExportError, match="Name its column with `text_column=`"):
        export(folders, tmp_path / "m")
    with pytest.raises(ExportError, match="each member must be the folder"):
        export([folders[0], torch.nn.Linear(2, 3)], tmp_path / "m", text_column="note")
    small = save_member(tmp_path / "small", 0, vocab_size=50)
    with pytest.raises(ExportError, match="more tokens than the model has embeddings"):
        export([folders[0], small], tmp_path / "m", text_column="note")


def test_loading_checks_the_tokenizer_and_names_its_extra(news, tmp_path, monkeypatch):
    edited = shutil.copytree(news, tmp_path / "news/1")
    file = edited / "tokenizer.json"
    file.write_text(file.read_text().replace("bank", "tank"))
    with pytest.raises(BundleError, match=r"tokenizer\.json doesn't match its hash"):
        demur.load(edited)
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(BundleError, match="pip install 'tokenizers<1'"):
        demur.load(news)
