"""Each kind stands in its own file, and all but a few files ask it and never switch on it."""

from pathlib import Path

import pytest

from demur.heads import HEADS
from demur.heads.head import Head
from demur.inputs import KINDS
from demur.inputs.kind import InputKind
from demur.inputs.picture import PictureInput
from demur.rules import RULES
from demur.rules.rule import Rule
from design.switches import Family, switches_in_python, switches_in_text, switching_files

ROOT = Path(__file__).parents[2]
MOST_FILES = 3
# A kind's own files, its registry, and what the kinds share. A rule names the heads that it reads.
KINDS_OWN = ("service/demur/heads/*", "service/demur/rules/*")


def family_of(registry, base, names=(), traits=(), strangers=()):
    """Reads a family's words off its registry, so that those of a new kind count at once.

    Every flag on the base class is a trait, or a switch could be respelt as one. Only
    `has_quick_path` isn't, since it changes no answer.
    """
    kinds = {
        kind for leaf in registry.values() for kind in leaf.__mro__ if base in kind.__mro__[1:]
    }
    flags = {name for name, value in vars(base).items() if isinstance(value, bool)}
    settings = {key for kind in kinds for key in kind.settings_type.model_fields}
    return Family(
        own_files=KINDS_OWN,
        classes={kind.__name__ for kind in kinds},
        modules={kind.__module__ for kind in kinds},
        names={*registry, *names},
        traits={*flags, *settings, *traits} - {"name", "has_quick_path"},
        strangers=strangers,
    )


def family_of_inputs():
    """Having names for its features is no trait, since any kind's values may have them.

    Nor are the flags that only choose the quicker of two ways to read the same rows.
    """
    kinds = {
        kind for leaf in KINDS.values() for kind in leaf.__mro__ if InputKind in kind.__mro__[1:]
    }
    flags = {name for name, value in vars(InputKind).items() if isinstance(value, bool)}
    return Family(
        own_files=(
            "service/demur/inputs/*",
            "service/demur/files/encoded_rows.py",
            "service/demur/files/sequences.py",
            "exporter/demur_export/inputs/*",
        ),
        classes={kind.__name__ for kind in kinds},
        modules={kind.__module__ for kind in kinds},
        names={PictureInput.name},
        traits={"image", "picture", "picture_cell", *flags}
        - {"takes_flat_numbers", "reads_slowly", "views_a_tensor"},
    )


FAMILIES = {
    "input kind": family_of_inputs(),
    "head": family_of(
        HEADS,
        Head,
        names={head.task for head in HEADS.values()},
        traits=("task", "outcome", "label_set"),
        strangers=("source", "folder"),  # folders of pictures and of models have their own classes
    ),
    "rule": family_of(
        RULES,
        Rule,
        names={code for rule in RULES.values() for code in (*rule.reasons, *rule.brief_reasons)}
        | {rule.risk_signal for rule in RULES.values()} - {Rule.risk_signal},
        traits={option for rule in RULES.values() for option in rule.options}
        - {"max_miss", "threshold"},
    ),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_at_most_three_files_switch_on_a_kind(family):
    switches = switching_files(ROOT, FAMILIES[family])
    assert len(switches) <= MOST_FILES, switches


@pytest.mark.parametrize(
    ("family", "source"),
    [
        ("input kind", "if schema.image: pass"),
        ("input kind", "if isinstance(kind, EncodedInput): pass"),
        ("head", "if isinstance(head, StudentHead): pass"),
        ("head", "from demur.heads.findings import Chances"),
        ("head", "wide = head.name in ('mean,std', 'other')"),
        ("head", "match head.task:\n case 'regression': pass"),
        ("head", "LOSSES = {'logits': entropy, 'mean,variance': nll}"),
        ("head", "width = 1 if not manifest.classes else 2"),
        ("head", "is_text = head.outcome is str"),
        ("rule", "if model['edge'] is not None: pass"),
        ("rule", "kept = [row for row in rows if settings.positive]"),
        ("rule", "if promise and promise.sensitivity: pass"),
        ("rule", "if len(model.get('cuts')): pass"),
        ("rule", "if rule.thin_margin: pass"),
        ("rule", "lacking = reason.code == 'no-skill'"),
    ],
)
def test_the_method_sees_a_switch_in_python(family, source):
    assert switches_in_python(source, FAMILIES[family])


@pytest.mark.parametrize(
    ("family", "source"),
    [
        ("input kind", "if (shown.picture) draw();"),
        ("head", '{% if model.task != "regression" %}'),
        ("head", "return shown.classes ? classAnswer(shown) : numberAnswer(shown);"),
        ("rule", "function classAnswer({ prediction, members, positive }) {"),
        ("rule", '  "between-cuts": "neither ruled out nor in",'),
    ],
)
def test_the_method_sees_a_switch_in_a_template_or_a_script(family, source):
    assert switches_in_text(source, FAMILIES[family])


def test_asking_a_kind_is_no_switch():
    source = """
for heading, names in head.name_lists().items():
    show(heading, names)
if text := rule.in_words():
    show(text, promise.sensitivity, manifest.classes or ())
"""
    assert not any(switches_in_python(source, family) for family in FAMILIES.values())


def test_the_search_reads_every_sort_of_file_and_spares_a_kinds_own(tmp_path):
    sources = {
        "service/demur/rules/edge.py": "if settings.edge: pass",
        "service/demur/report.html": "{% if model.edge %}",
        "service/demur/ui/case.js": "if (shown.cuts) draw();",
        "exporter/demur_export/api.py": "if manifest.edge: pass",
    }
    for name, source in sources.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(source)
    assert switching_files(tmp_path, FAMILIES["rule"]).keys() == set(list(sources)[1:])
