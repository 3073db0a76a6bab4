"""Decides which of a member's outputs are the head's parts."""

import re
from collections.abc import Sequence

from demur.bundle.heads import Head
from demur.errors import ExportError, listed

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
_ASIDES = re.compile(
    r"hidden|feat|emb|latent|repr|encod|state|attention|attn|loss|aux|^(h|z|kl|h_?n|c_?n)$", re.I
)


def choose_outputs(
    label: str, names: Sequence[str], head: Head, wanted: Sequence[str] | None, *, ordered: bool
) -> list[int]:
    """Returns the positions in `names` of the head's parts, or of the one output that holds all.

    `ordered` says that position carries meaning, as in a tuple and unlike in a dict.
    """
    if wanted:
        return _as_asked(label, names, head, wanted)
    if len(names) == 1:
        return [0]
    meanings = [_PARTS.get(re.sub(r"[\W_]", "", name).lower()) for name in names]
    if head is Head.STUDENT:
        meanings = ["scale" if meaning == "std" else meaning for meaning in meanings]
    if head is Head.MULTI_LABEL:
        meanings = [head if meaning == "logits" else meaning for meaning in meanings]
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
        f"{label} returns {listed(names)}, and it is unclear how these make the head {head}. "
        f"Check `head=`, or pass `outputs=` with the name or position of: {', '.join(head.parts)}."
    )


def _require_no_parameters(
    label: str, names: Sequence[str], meanings: Sequence[str | None], head: Head
) -> None:
    """Refuses further outputs that may be parameters of the distribution."""
    others = [
        name
        for name, meaning in zip(names, meanings, strict=True)
        if meaning in {None, "df", Head.LOGITS, Head.PROBABILITIES} - {*head.parts}
        and not _ASIDES.search(name)
    ]
    if others:
        raise ExportError(
            f"{label} also returns {listed(others)}, which the head {head} would drop. If the "
            "distribution depends on that, return its whole mean and variance instead, or for "
            f"Student's t use the head {Head.STUDENT}. If not, "
            f"pass `outputs=` with the name of: {', '.join(head.parts)}."
        )


def _as_asked(label: str, names: Sequence[str], head: Head, wanted: Sequence[str]) -> list[int]:
    positions = {str(index): index for index in range(len(names))}
    positions |= {name: index for index, name in enumerate(names)}
    chosen = [positions[name] for name in wanted if name in positions]
    if len(set(chosen)) != len(wanted) or len(wanted) > len(head.parts):
        raise ExportError(
            f"`outputs=` asks for {listed(wanted)}, but {label} returns {listed(names)}. "
            f"Give one name or position for each of: {', '.join(head.parts)}."
        )
    return chosen
