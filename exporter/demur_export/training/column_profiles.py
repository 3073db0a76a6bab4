"""Tells a table's quantities from its categories, ids and dates, and warns where it may err."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from demur.core.maths.anonymity import crowd
from demur.errors import DataError, listed, quoted
from demur.files.column_names import names_ids, names_people
from demur.files.sources import Source
from demur.files.tables.cells import MISSING, PLAIN_NUMBERS
from demur.inputs.categories import category_key
from demur.spellings import read_number, read_time
from demur_export.schema.table_columns import MAX_CATEGORIES, held_by_few_people

FEW = 20  # so few values make neither an id nor a quantity with units
_SLIPS = 3  # so few different cells that aren't numbers are mistakes, rather than codes
_LONG_CODE = 5  # digits
_TRUTHS = {"true", "false"}
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|mrn)$|^(index|row|row.?(no|number))$)|[a-z](Id|ID)$")
_AMOUNT = re.compile(
    r"(?P<before>[(+\-\u2212]?(?:[A-Z]{0,2}[$€£¥₹]|(?:USD|EUR|GBP|CHF|JPY) )? ?)"
    r"(?P<number>[+\-\u2212]?[.,]?\d[\d.,' \u00a0\u202f]*)(?P<after>\D{0,12})"
)


AS_CODES = "If it holds codes, put a letter before each, so that they become categories."

_PUNCTUATION = " .,;:!?'\"`*\0\u200b\ufeff"


log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ColumnProfile:
    """The cells of one column of a table, counted, and what they show of its kind."""

    name: str
    cells: Counter[str]  # those that aren't empty
    personal: Collection[str | None] = ()  # the keys of categories that only a few people have

    @cached_property
    def sample(self) -> list[str]:
        """Different cells from all over the column, without any mark of a missing value."""
        values = [cell for cell in self.cells if cell.lower() not in MISSING]
        return values[:: len(values) // 2000 + 1]

    @cached_property
    def words(self) -> list[str]:
        """The cells of the sample that aren't numbers."""
        return [cell for cell in self.sample if not read_number(cell) or cell.lower() in _TRUTHS]

    @property
    def mostly_numbers(self) -> bool:
        return 2 * len(self.words) < len(self.sample)

    @cached_property
    def holds_numbers(self) -> bool:
        """Whether it holds numbers, with few enough other cells for those to be typing slips.

        Reading it as numbers then names the line of the first slip.
        """
        others = len(self.words)
        numbers = len(self.sample) - others
        return not others or (numbers > 10 and others <= max(_SLIPS, numbers / 50))

    @cached_property
    def with_unit(self) -> str | None:
        """One of the cells, if they are numbers with a unit or a symbol, such as 12% or $5."""
        amounts = [amount for amount in map(_AMOUNT.fullmatch, self.words) if amount]
        units = {
            re.sub(r"[\s()+\-\u2212]", "", amount["before"] + amount["after"]) for amount in amounts
        }
        most = len(amounts) > 0.9 * len(self.words) and len(amounts) > len(units)
        return amounts[0][0] if most and len(units) <= _SLIPS and not self.holds_numbers else None

    def categories(self, gaps: Collection[str] = ()) -> tuple[str, ...]:
        """Lists the categories, each in its commonest spelling. `gaps` mark missing values."""
        names: dict[str, str] = {}
        gaps = MISSING if self.holds_numbers else gaps
        for cell, _ in self.cells.most_common():
            key = category_key(cell)
            if key is not None and key not in gaps:
                names.setdefault(key, key if key in _TRUTHS or key.isdigit() else cell)
        return tuple(names[key] for key in sorted(names, key=lambda key: (_number(key), key)))

    def common_categories(self) -> tuple[str, ...]:
        """Lists the categories that a crowd of rows has. A rarer one would point to its rows."""
        return tuple(name for name in self.categories() if name not in self.rare_categories)

    @cached_property
    def rare_categories(self) -> set[str]:
        counts: Counter[str | None] = Counter()
        for cell, count in self.cells.items():
            counts[category_key(cell)] += count
        fewest = crowd(counts.total())
        keys = {name: category_key(name) for name in self.categories()}
        return {name for name, key in keys.items() if counts[key] < fewest or key in self.personal}

    def why_useless(self, named: bool) -> str | None:
        """Says why the column can't be a feature, or returns None if it can.

        A column that the user `named` gets the benefit of the doubt.
        """
        distinct = len(self.cells)
        rows = self.cells.total()
        if not self.sample:
            return "is empty"
        if not named and distinct > 1 and names_people(self.name):
            return "seems to name people"
        if self.holds_numbers:
            id_name = _ID_NAME.search(self.name) or names_ids(self.name)
            is_id = distinct > FEW and (id_name or self._counts_rows() or self._holds_long_codes())
            return "looks like an id" if is_id and not named else None
        if self._holds_dates():
            return "holds dates (which `time_column=` takes)"
        if self.with_unit and distinct > FEW:
            example = quoted(self.with_unit)
            return f"holds numbers with a unit or symbol (remove it from cells such as {example})"
        count = len(self.categories())
        if count > MAX_CATEGORIES or (count > FEW and count > rows / 2):
            return f"looks like an id or free text, with {count:,} values in {rows:,} rows"
        if count > FEW and not named:
            return f"has {count:,} different texts, which could be names (if not, use `features=`)"
        if not self.common_categories():
            return "has no value that several rows share"
        return None

    def _holds_dates(self) -> bool:
        """Tells whether the cells are dates, which no later row repeats, however few they are.

        A few times of day do come again, and can be categories.
        """
        cells = self.sample[:: len(self.sample) // 50 + 1]
        times = [read_time(cell) for cell in cells if not read_number(cell)]
        dates = sum(
            bool(time) and ("clock" not in time or len(self.sample) > FEW) for time in times
        )
        return dates > 0.9 * len(cells)

    def _holds_long_codes(self) -> bool:
        """Tells whether whole numbers of one length recur, as no measurement's do."""
        codes = [cell for cell in self.cells if cell.isdecimal() and len(cell) >= _LONG_CODE]
        if len(codes) < len(self.cells) or len(set(map(len, codes))) > 1:
            return False
        round_ones = sum(code.endswith("0") for code in codes)
        return 2 * len(codes) <= self.cells.total() and 2 * round_ones < len(codes)

    def _counts_rows(self) -> bool:
        if len(self.cells) < self.cells.total() or not all(map(str.isdecimal, self.cells)):
            return False
        numbers = list(map(int, self.cells))
        return max(numbers) - min(numbers) < 1.5 * len(numbers)


def profile_columns(source: Source, names: Sequence[str]) -> list[ColumnProfile]:
    """Counts the cells of the named columns."""
    columns = [ColumnProfile(name, Counter()) for name in names]
    for chunk in source.chunks((), names):
        for column in columns:
            column.cells.update(filter(None, chunk.texts[column.name]))
    texts = [column.name for column in columns if not column.holds_numbers]
    personal = held_by_few_people(source, texts, category_key)
    return [replace(column, personal=personal.get(column.name, ())) for column in columns]


def useful_columns(columns: Sequence[ColumnProfile], named: bool) -> list[ColumnProfile]:
    """Keeps the columns that can be features, and refuses any other that the user `named`."""
    kept = []
    for column in columns:
        why = column.why_useless(named)
        if not why:
            kept.append(column)
        elif named:
            advice = "Take it out of `features=`."
            if len(columns) == 1:
                advice = "For text, fine-tune members yourself, and export their folders."
            raise DataError(f"The column {quoted(column.name)} {why}. {advice}")
        else:
            log.warning("The column %s %s, and is left out.", quoted(column.name), why)
    if not kept:
        names = listed([column.name for column in columns]) or "none but the target"
        raise DataError(f"No column can be a feature ({names}). Name some with `features=`.")
    return kept


def _number(key: str) -> float:
    return read_number(key).get(".", 0.0)


def feature_warnings(column: ColumnProfile) -> Iterator[str]:
    """Yields a warning for each way in which a feature may be read otherwise than meant."""
    name = quoted(column.name)
    if not column.holds_numbers:
        yield from _category_warnings(column, column.categories())
        yield from _punctuation_warnings(column, column.categories())
        if column.rare_categories:
            yield f"{name} has {len(column.rare_categories):,} rare value(s), whose rows abstain."
    elif any(cell.isdigit() and cell.startswith("0") and cell != "0" for cell in column.cells):
        yield f"{name} has leading zeros, and is read as a quantity. {AS_CODES}"


def class_warnings(column: ColumnProfile, classes: Sequence[str]) -> Iterator[str]:
    """Yields warnings about a target's classes, and refuses what looks like a typing slip.

    A slip among the labels would be served as a class of its own.
    """
    if column.holds_numbers:
        return
    if slip := next(_punctuation_warnings(column, classes), None):
        raise DataError(slip)
    if rare := [name for name in classes if name in column.rare_categories]:
        raise DataError(
            f"{quoted(column.name)} has too few rows of {listed(rare, 5)} to learn a class from. "
            "Correct any that is a slip, and join rare classes or leave their rows out."
        )
    yield from _category_warnings(column, classes)


def _category_warnings(column: ColumnProfile, categories: Sequence[str]) -> Iterator[str]:
    name = quoted(column.name)
    # pandas spells its own gaps so, and no category is called that.
    marks = [
        cell for cell in column.cells if category_key(cell) is None and cell not in ("<NA>", "NaT")
    ]
    if marks:
        yield (
            f"{name} holds {listed(marks, 3)}, which is read as a missing value. If it is a "
            "category, give it another name, here and in requests."
        )
    if column.with_unit:
        yield (
            f"{name} holds numbers with a unit or symbol, such as {quoted(column.with_unit)}, "
            f"and is read as {len(categories)} categories. Is it a quantity? {PLAIN_NUMBERS}"
        )
    elif column.mostly_numbers:
        yield (
            f"{name} holds {listed(column.words, 3)} among numbers, and is read as "
            f"{len(categories)} categories. Is it a quantity? {PLAIN_NUMBERS}"
        )


def _punctuation_warnings(column: ColumnProfile, categories: Sequence[str]) -> Iterator[str]:
    name = quoted(column.name)
    seen: dict[str | None, str] = {}
    for category in categories:
        key = category_key(category.strip(_PUNCTUATION))
        if not key:
            continue
        other = seen.setdefault(key, category)
        if other != category:
            yield (
                f"{name} holds both {quoted(other)} and {quoted(category)}, which are kept apart. "
                "If they mean the same, spell them alike."
            )
            return
