"""Finds what a checkpoint holds beside the member, and its answers may depend on."""

import re
from collections import defaultdict
from collections.abc import Collection

from demur_export.members.pytorch.checkpoints import Checkpoint

# What training loops save beside a model, and no answer depends on.
_BOOKKEEPING = re.compile(
    r"optim|\bopt\b|sched|rng|callbacks|loops|loss|criterion|epoch|step|n_averaged|initted", re.I
)
_RECORDS = re.compile(r"random|numpy|history|metric|acc|score|ind(ex|ices)|idx", re.I)
_SCALING = re.compile(
    r"(?<![a-z])(means?|mu|stds?|sigma|scal(es?|ers?|ing)|shift|offset|cent(er|re)|temperature"
    r"|normali[sz]\w+|preprocess\w*|(x|y|data|target|features?|input)_?(min|max)s?"
    r"|(min|max)_?(x|y|vals?|values?)|mins?$|max(es|s)?$)(?![a-z])",
    re.I,
)
_FITTED = re.compile(r"^(numpy|pandas|sklearn)\.|scaler|normali[sz]e|standardi[sz]e", re.I)
_NUMPY_NUMBER = re.compile(r"numpy\..*(scalar|float\d+|int\d+)$")


def leftovers(checkpoint: Checkpoint, used: Collection[str]) -> list[str]:
    """Any tensor, array or fitted transformer counts. A plain number needs a telling name."""
    places = [place for place in checkpoint.weights if place not in used]
    places += [place for place, value in checkpoint.others.items() if _may_scale(place, value)]
    # Mixed precision's GradScaler is usually saved as "scaler" too.
    of_gradients = tuple(
        place.removesuffix("growth_factor")
        for place in checkpoint.others
        if place.endswith(".growth_factor")
    )
    return [it for it in places if not _BOOKKEEPING.search(it) and not it.startswith(of_gradients)]


def _may_scale(place: str, value: object) -> bool:
    if value is None or isinstance(value, bool | str):
        return False
    kind = f"{type(value).__module__}.{type(value).__name__}"
    fitted = _FITTED.search(kind) and not _NUMPY_NUMBER.match(kind) and not _RECORDS.search(place)
    return bool(fitted or _SCALING.search(place))


def name_lists(checkpoint: Checkpoint) -> dict[str, tuple[str, ...]]:
    """By place, each list of texts, and each mapping such as class_to_idx, in its order."""
    found = defaultdict[str, dict[int, str]](dict)
    for place, value in checkpoint.others.items():
        owner, _, key = place.rpartition(".")
        if isinstance(value, str) and key.isdecimal():
            found[owner][int(key)] = value
        elif type(value) is int:
            found[owner][value] = key
    return {
        owner: tuple(names[at] for at in range(len(names)))
        for owner, names in found.items()
        if names.keys() == set(range(len(names)))
    }
