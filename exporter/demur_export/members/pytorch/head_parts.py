"""Picks the head's parts out of whatever forward returns."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

from torch import Tensor
from torch.distributions import Distribution, Independent

from demur.errors import ExportError, quoted
from demur.heads import HEADS
from demur.heads.head import HeadType
from demur_export.members.outputs import choose_outputs


def head_parts(
    label: str, result: object, head: HeadType, wanted: Sequence[str] | None
) -> list[Tensor]:
    """Picks the head's parts out of what forward returned.

    `wanted` may reach into nested results with dots: "0.1" is result[0][1].
    """
    entries = _entries(result) or {"0": result}
    if wanted and any("." in name for name in wanted):
        entries |= dict(_nested(entries))
    if not wanted:
        # A distribution is the whole head, whatever comes with it.
        distributions = [value for value in entries.values() if isinstance(value, Distribution)]
        if len(distributions) == 1:
            return _of_distribution(label, distributions[0], head)
        present = {name: value for name, value in entries.items() if value is not None}
        if len(present) >= len(head.parts) and not all(map(str.isdecimal, entries)):
            entries = present
    names = list(entries)
    chosen = choose_outputs(label, names, head, wanted, ordered=isinstance(result, tuple | list))
    parts = []
    for name in (names[index] for index in chosen):
        value = entries[name]
        if isinstance(value, Distribution) and len(chosen) == 1:
            return _of_distribution(label, value, head)
        if not isinstance(value, Tensor):
            inside = [quoted(place) for place, _ in _nested({name: value})]
            hint = f" Inside it are {', '.join(inside[:6])}." if inside else ""
            raise ExportError(
                f"Output {quoted(name)} of {label} is of type {type(value).__name__}, not a "
                f"tensor. Check `head=`, or pick the outputs for {head.name} with `outputs=`.{hint}"
            )
        parts.append(value)
    return parts


def _entries(result: object) -> dict[str, object]:
    """Names the items of a mapping, tuple or dataclass. Anything else has none."""
    if isinstance(result, Mapping):
        return {str(key): value for key, value in result.items()}
    if isinstance(result, tuple | list):
        names = getattr(result, "_fields", range(len(result)))
        return dict(zip(map(str, names), result, strict=True))
    if dataclasses.is_dataclass(result):
        return {field.name: getattr(result, field.name) for field in dataclasses.fields(result)}
    return {}


def _nested(entries: Mapping[str, object]) -> Iterator[tuple[str, object]]:
    for outer, value in entries.items():
        inner = {f"{outer}.{name}": item for name, item in _entries(value).items()}
        yield from inner.items()
        yield from _nested(inner)


def _of_distribution(label: str, distribution: Distribution, head: HeadType) -> list[Tensor]:
    """Returns a distribution's parameters as the head's parts."""
    while isinstance(distribution, Independent):
        distribution = distribution.base_dist
    families = [base.__name__ for base in type(distribution).__mro__]
    for family in families:
        if family in head.from_distribution:
            return head.from_distribution[family](distribution)
    fitting = [name for name, other in HEADS.items() if other.from_distribution.keys() & families]
    fix = "Return its mean and variance as tensors instead."
    if fitting:
        fix = f'Pass `head="{fitting[0]}"`.'
    raise ExportError(
        f"{label} returns a {type(distribution).__name__} distribution, "
        f"which doesn't make the head {head.name}. {fix}"
    )
