"""What a compressed model of text needs of its rows."""

import numpy as np

from demur.engine.choices import ON_CPU
from demur.pipeline.ensemble import Ensemble
from support import texts


def test_spoilt_texts_are_stranger_than_varied_ones(news):
    model, random = Ensemble(news, ON_CPU), np.random.default_rng(0)
    usual = model.input.batch_of(texts.headlines(60, seed=3))
    varied, spoilt = model.input.varied(usual, random), model.input.spoilt(usual, random)
    assert len(set(model.input.texts(varied)) - set(model.input.texts(usual))) > 20
    of_varied, of_spoilt = (model.assess(rows).signals["novelty"] for rows in (varied, spoilt))
    assert np.mean(of_spoilt > np.quantile(of_varied, 0.9)) > 0.4


def test_a_student_in_int8_gets_no_padding(news):
    kind = Ensemble(news, ON_CPU).input
    runs = kind.runs(kind.batch_of(texts.headlines(30)), may_pad=False)
    assert len(runs) > 1
    assert all((lengths == ids.shape[1]).all() for _, (ids, lengths) in runs)
