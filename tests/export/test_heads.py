from collections import namedtuple

import numpy as np
import pytest
import torch
from torch import nn
from torch.distributions import Normal, StudentT

import demur
from demur.export import export
from export.reference import (
    GAUSSIAN,
    answers,
    assert_moments,
    assert_refused,
    assert_serves,
    ending,
    field,
    normal,
    seeded,
)
from support.torch_members import Mlp, classifier

ROWS = normal(9, 4)
Backwards = namedtuple("Backwards", "var mu")
Student = namedtuple("Student", "mu sigma nu")

FORMS = {
    "halves": (GAUSSIAN, lambda m, v, x: torch.cat([m, v], dim=-1)),
    "pairs": (GAUSSIAN, lambda m, v, x: torch.stack([m, v], dim=-1)),
    "dict": (GAUSSIAN, lambda m, v, x: {"variance": v, "hidden": x, "mean": m}),
    "named tuple": (GAUSSIAN, lambda m, v, x: Backwards(v, m)),
    "squeezed": (GAUSSIAN, lambda m, v, x: (m.squeeze(), v.squeeze())),
    "logvar": ("mean,logvar", lambda m, v, x: (m, v.log())),
    "std": ("mean,std", lambda m, v, x: (m, v.sqrt())),
    "Normal": (GAUSSIAN, lambda m, v, x: Normal(m, v.sqrt(), validate_args=True)),
    "Normal as std": ("mean,std", lambda m, v, x: Normal(m, v.sqrt())),
    "Normal as logvar": ("mean,logvar", lambda m, v, x: Normal(m, v.sqrt())),
}


@pytest.mark.parametrize("targets", [1, 3])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_gaussian_gives_the_same_moments(form, targets, out):
    head, end = FORMS[form]
    export(ending(end, targets), out, head=head, input_shape=4)
    assert_serves(out, seeded(lambda: Mlp(targets=targets)), ROWS)


STUDENTS = {
    "thirds": lambda m, s, df: torch.cat([m, s, df], dim=-1),
    "tuple": lambda m, s, df: (m, s, df),
    "dict": lambda m, s, df: {"nu": df, "loc": m, "sigma": s},
    "StudentT": lambda m, s, df: StudentT(df, m, s),
}


@pytest.mark.parametrize("targets", [1, 3])
@pytest.mark.parametrize("form", STUDENTS)
def test_every_form_of_students_t_gives_the_same_moments(form, targets, out):
    def end(m, v, x):
        df = 3 + m.abs()
        return STUDENTS[form](m, (v * (df - 2) / df).sqrt(), df)

    export(ending(end, targets), out, head="mean,scale,df", input_shape=4)
    assert_serves(out, seeded(lambda: Mlp(targets=targets)), ROWS)


def test_unclear_outputs_are_refused_until_picked(out):
    members = ending(lambda m, v, x: {"b": v, "a": m})
    assert_refused("`outputs=`", members, out, input_shape=4)
    export(members, out, head=GAUSSIAN, input_shape=4, outputs="a,b")
    assert_serves(out, seeded(Mlp), ROWS)


@pytest.mark.parametrize("noise", [0, 0.5, [0.25, 4.0]])
def test_a_mean_head_carries_the_stated_noise(noise, out):
    members = ending(lambda m, v, x: m, targets=2)
    export(members, out, head="mean", input_shape=4, noise_variance=noise)
    means = answers(members, ROWS)
    assert_moments(demur.load(out).predict(ROWS), means, np.broadcast_to(noise, means.shape))


@pytest.mark.parametrize(
    ("head", "width", "last"),
    [
        ("logits", 3, nn.Identity()),
        ("logits", 3, nn.LogSoftmax(dim=1)),
        ("probabilities", 3, nn.Softmax(dim=1)),
        ("logits", 1, nn.Identity()),
        ("probabilities", 1, nn.Sigmoid()),
    ],
)
def test_classifiers_average_their_probabilities(head, width, last, out):
    bodies = seeded(lambda: classifier(classes=width), 3)
    logits = answers(bodies, ROWS)
    odds = np.exp(logits if width > 1 else np.concatenate([0 * logits, logits], axis=2))
    by_member = odds / odds.sum(axis=2, keepdims=True)
    classes = ["z", "a", "m"][: by_member.shape[2]]

    members = [nn.Sequential(body, last) for body in bodies]
    export(members, out, head=head, input_shape=4, classes=classes)

    reply = demur.load(out).predict(ROWS)
    served = [[mean[name] for name in classes] for mean in field(reply, "mean")]
    np.testing.assert_allclose(served, by_member.mean(axis=0), atol=1e-6)
    np.testing.assert_allclose(
        field(reply, "epistemic_variance"), by_member.var(0).sum(1), atol=1e-6
    )
    assert list(field(reply, "label")) == [classes[index] for index in by_member.mean(0).argmax(1)]


@pytest.mark.parametrize(
    ("words", "head", "end"),
    [
        ('`head="logits"`', "probabilities", lambda m, v, x: m),
        ('^(?!.*`head="logits"`).*head multi-label', "probabilities", lambda m, v, x: m.sigmoid()),
        ("head multi-label", "logits", lambda m, v, x: m.sigmoid()),
        ('`head="probabilities"`', "logits", lambda m, v, x: m[:, :1].sigmoid()),
        ('`head="probabilities"`', "logits", lambda m, v, x: m.softmax(dim=1)[:, 1]),
        ("sum to 100, so divide", "probabilities", lambda m, v, x: 100 * m.softmax(dim=1)),
        ("also returns 'df'", "mean,std", lambda m, v, x: {"loc": m, "scale": v, "df": v + 2}),
        ("also returns 'nu'", "mean,std", lambda m, v, x: Student(m, v, 4.0)),
        ("df of 2 or less", "mean,scale,df", lambda m, v, x: (m, v, 2 * m.sigmoid())),
        ("scale of 0 or less", "mean,scale,df", lambda m, v, x: (m, -v, v + 3)),
        ('`head="mean,scale,df"`', GAUSSIAN, lambda m, v, x: StudentT(v + 3, m, v)),
        ("also returns 'logits'", GAUSSIAN, lambda m, v, x: {"mu": m, "var": v, "logits": m}),
        ('`head="probabilities"`', "logits", lambda m, v, x: m.softmax(dim=1)),
        ('`head="mean,logvar"`', GAUSSIAN, lambda m, v, x: (m, v.log() - 3)),
        ('`head="mean"`\\.', GAUSSIAN, lambda m, v, x: m),
        ("unclear", GAUSSIAN, lambda m, v, x: {"mean": m, "std": v}),
        ("floats", "logits", lambda m, v, x: m.argmax(dim=1)),
        ("`noise_variance=`", "mean", lambda m, v, x: m),
        ("Give one of", "gaussian", lambda m, v, x: (m, v)),
    ],
)
def test_a_head_that_does_not_fit_is_refused_with_the_fix(words, head, end, out):
    assert_refused(words, ending(end, targets=3), out, head=head, input_shape=4)
