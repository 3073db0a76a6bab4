import shutil

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import demur
from demur.bundle import store
from demur.core.replies import ACTED_ON
from demur.errors import BundleError
from demur.inputs.spelling import fit_spelling
from demur.inputs.vocabulary import fit_vocabulary
from support import texts
from support.texts import MOST_TOKENS, RARE_NAME

STRANGE = {
    "": "empty-text",
    " \n\u200b": "empty-text",
    "qzx vvkj wpqq xkcz jjq": "novelty",
    "die bank senkt ihre prognose nach schwachen zahlen": "novelty",
    "银行下调了业绩预期": "novelty",
    "None": "novelty",
    "#NAME?": "novelty",
    "bank": "novelty",
    "?! ... 404": "novelty",
    "patient with acute renal failure was given oxygen": "novelty",
    " and ".join(texts.headlines(8)): "too-long",
}


@pytest.fixture(scope="module")
def calibrated(news, tmp_path_factory):
    """Some of its calibration rows are junk, as in most piles of texts."""
    model = shutil.copytree(news.parent, tmp_path_factory.mktemp("calibrated") / "news")
    rows = list(dict.fromkeys(texts.headlines(900, seed=1)))
    rows += [""] * 60 + [f"qzxv {number} wpqk jjzq" for number in range(60)]
    answers = demur.load(news).predict(rows).predictions
    # Labels that are drawn from the members' own probabilities are ones that they fit.
    random = np.random.default_rng(0)
    labels = [random.choice(texts.CLASSES, p=row / row.sum()) for row in texts.means_of(answers)]
    return demur.calibrate(model, {"headline": rows, "move": labels}, target="move")


@pytest.mark.parametrize("stage", ["news", "calibrated"])
def test_empty_garbled_foreign_and_long_texts_are_held_and_usual_ones_are_not(stage, request):
    model = demur.load(request.getfixturevalue(stage))
    for answer, code in zip(
        model.predict(list(STRANGE)).predictions, STRANGE.values(), strict=True
    ):
        holding = [reason.code for reason in answer.reasons if reason.decision not in ACTED_ON]
        assert code in holding
        assert answer.decision not in ACTED_ON
    usual = model.predict(texts.headlines(200, seed=2)).predictions
    codes = [reason.code for answer in usual for reason in answer.reasons]
    assert codes.count("novelty") <= 12
    assert not {"too-long", "empty-text"} & set(codes)


def test_a_text_is_held_from_the_first_token_that_does_not_fit(news):
    fits = "bank " * (MOST_TOKENS - 2)
    whole, cut = demur.load(news).predict([fits, fits + "cuts"]).predictions
    assert "too-long" not in [reason.code for reason in whole.reasons]
    reason = cut.reasons[0]
    assert (reason.code, reason.value, reason.threshold) == ("too-long", 33, MOST_TOKENS)
    assert cut.mean == pytest.approx(whole.mean, abs=1e-6)


def test_a_bundle_tells_of_no_rare_word(news):
    """The word is in six rows, which are copies of one note."""
    bundle = store.read(news)
    assert RARE_NAME.encode() not in bundle.arrays("replay.npz")["rows"].tobytes()
    spelling = bundle.arrays("novelty.npz")
    letters = set(map(chr, spelling["runs"][spelling["runs"] < 128]))
    assert "b" in letters and not letters & set("zx")

    ids = texts.word_pieces().get_vocab()
    weights = onnx.load_from_string(bundle.graphs[0]).graph.initializer
    (costs,) = (numpy_helper.to_array(table) for table in weights if list(table.dims) == [400])
    assert costs[ids["bank"]] == pytest.approx(costs.min(), abs=1e-3)
    assert costs[ids[RARE_NAME]] > np.quantile(costs[ids[RARE_NAME] + 1 :], 0.01)


def test_texts_without_words_are_usual_where_training_had_them():
    figures = [f"{number} {number * 7}" for number in range(30)]
    of_words, _ = fit_spelling(texts.headlines(100))
    of_both, _ = fit_spelling([*texts.headlines(100), *figures])
    assert of_words.scores(["12 84"]) > 1 > of_both.scores(["12 84"])


def test_rare_words_are_seen_without_the_members_and_a_new_name_is_not():
    note = f"the bank raises {RARE_NAME} again"
    vocabulary, _ = fit_vocabulary([*texts.headlines(300), *[note] * 6])
    usual, named, foreign = vocabulary.scores(
        ["the bank cuts prices", "Northwind cuts prices", "patient with acute renal failure"]
    )
    assert usual == named == 0 and foreign > 2
    assert vocabulary.scores([RARE_NAME]) > 1
    assert vocabulary.scores(["", "404"]).tolist() == [0, 0]


def test_a_release_of_tokenizers_with_another_interface_is_named(news, monkeypatch):
    monkeypatch.setattr("tokenizers.__version__", "1.0.1")
    with pytest.raises(BundleError, match=r"too new.*pip install 'tokenizers<1'"):
        demur.load(news)
