"""Decides which of a member's outputs are the head's parts."""

import re
from collections.abc import Sequence

from demur.errors import ExportError, listed
from demur.heads.head import HeadType

_SPELLINGS = {
    "mean": "mean means mu loc",
    "variance": "variance variances var sigma2",
    "logvar": "logvar logvars logvariance logsigma2",
    "std": "std stds stddev sd sigma scale",
    "df": "df dfs dof nu degreesoffreedom",
    "logstd": "logstd logsigma logscale",
    "logits": "logits logit",
    "probabilities": "probabilities probability probs prob proba outputprobability",
}
_PARTS = {word: part for part, words in _SPELLINGS.items() for word in words.split()}
# Any other output beside a spread, such as Student's df or a mixture's weights, may change what
# that spread means.
_PARAMETERS = ("df", "logits", "probabilities")
_ASIDES = re.compile(
    r"hidden|feat|emb|latent|repr|encod|state|attention|attn|loss|aux|^(h|z|kl|h_?n|c_?n)$", re.I
)


def choose_outputs(
    label: str, names: Sequence[str], head: HeadType, wanted: Sequence[str] | None, *, ordered: bool
) -> list[int]:
    """Returns the positions in `names` of the head's parts, or of the one output that holds all.

    `ordered` says that position carries meaning, as in a tuple and unlike in a dict.
    """
    if wanted:
        return _as_asked(label, names, head, wanted)
    if len(names) == 1:
        return [0]
    meanings = [_meaning(name, head) for name in names]
    positions = {part: meanings.index(part) for part in head.parts if meanings.count(part) == 1}
    if len(positions) == len(head.parts):
        if len(head.parts) > 1:
            _require_no_parameters(label, names, meanings, head)
        return list(positions.values())
    unnamed = [index for index, meaning in enumerate(meanings) if meaning is None]
    fits = len(names) == len(head.parts) == len(positions) + len(unnamed)
    if fits and (ordered or positions):
        return [positions[part] if part in positions else unnamed.pop(0) for part in head.parts]
    raise ExportError(
        f"{label} returns {listed(names)}, and it is unclear how these make the head {head.name}. "
        f"Check `head=`, or pass `outputs=` with the name or position of: {', '.join(head.parts)}."
    )


def _meaning(name: str, head: HeadType) -> str | None:
    """Says which part of this head or of another an output's name stands for, if any."""
    word = re.sub(r"[\W_]", "", name).lower()
    if word in head.parts:
        return word
    usual = _PARTS.get(word)
    return head.part_aliases.get(usual, usual) if usual else None


def _require_no_parameters(
    label: str, names: Sequence[str], meanings: Sequence[str | None], head: HeadType
) -> None:
    """Refuses further outputs that may be parameters of the distribution."""
    others = [
        name
        for name, meaning in zip(names, meanings, strict=True)
        if meaning in {None, *_PARAMETERS} - {*head.parts} and not _ASIDES.search(name)
    ]
    if others:
        raise ExportError(
            f"{label} also returns {listed(others)}, which the head {head.name} would drop. If the "
            "distribution depends on that, return its whole mean and variance instead, or for "
            "Student's t use the head mean,scale,df. If not, "
            f"pass `outputs=` with the name of: {', '.join(head.parts)}."
        )


def _as_asked(label: str, names: Sequence[str], head: HeadType, wanted: Sequence[str]) -> list[int]:
    positions = {str(index): index for index in range(len(names))}
    positions |= {name: index for index, name in enumerate(names)}
    chosen = [positions[name] for name in wanted if name in positions]
    if len(set(chosen)) != len(wanted) or len(wanted) > len(head.parts):
        raise ExportError(
            f"`outputs=` asks for {listed(wanted)}, but {label} returns {listed(names)}. "
            f"Give one name or position for each of: {', '.join(head.parts)}."
        )
    return chosen
