"""Finds the texts of a column that would point to one person, so that no bundle lists them."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from demur.core.maths.anonymity import crowd
from demur.files.column_names import names_people
from demur.files.sources import Source
from demur.files.tables.cells import MISSING


def held_by_few_people(
    source: Source, columns: Sequence[str], key: Callable[[str], str | None] = str
) -> dict[str, set[str | None]]:
    """By column, the `key` of each such text. One patient's many visits are no crowd.

    It finds none unless another column names the people.
    """
    person = next((name for name in source.columns if names_people(name)), None)
    others = [name for name in columns if name != person]
    if person is None or not others:
        return {}
    people = {name: defaultdict[str | None, set[object]](set) for name in others}
    everyone = set[object]()
    for chunk in source.chunks((), [person, *others]):
        # Rows that name no one may all be one person's, so together they count as one.
        named = [None if (who or "").lower() in MISSING else who for who in chunk.texts[person]]
        everyone.update(named)
        for name in others:
            for text, who in zip(chunk.texts[name], named, strict=True):
                if text:
                    people[name][key(text)].add(who)
    fewest = min(crowd(len(everyone)), len(everyone))
    return {
        name: {text for text, holders in own.items() if len(holders) < fewest}
        for name, own in people.items()
    }
