"""Tells a table's quantities from its categories, and both from ids and dates."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from demur.core.maths.anonymity import crowd
from demur.errors import DataError, listed, quoted
from demur.files.column_names import names_ids, names_people
from demur.files.sources import Source
from demur.files.tables.cells import MISSING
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

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Column:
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
        """Those of the sample that aren't numbers."""
        return [it for it in self.sample if not read_number(it) or it.lower() in _TRUTHS]

    @property
    def mostly_numbers(self) -> bool:
        return 2 * len(self.words) < len(self.sample)

    @cached_property
    def holds_numbers(self) -> bool:
        """Also with a few other cells, so that reading names the line of a typing slip."""
        others, numbers = len(self.words), len(self.sample) - len(self.words)
        return not others or (numbers > 10 and others <= max(_SLIPS, numbers / 50))

    @cached_property
    def with_unit(self) -> str | None:
        """One of the cells, if they are numbers with a unit or a symbol, such as 12% or $5."""
        amounts = [it for it in map(_AMOUNT.fullmatch, self.words) if it]
        units = {re.sub(r"[\s()+\-\u2212]", "", it["before"] + it["after"]) for it in amounts}
        most = len(amounts) > 0.9 * len(self.words) and len(amounts) > len(units)
        return amounts[0][0] if most and len(units) <= _SLIPS and not self.holds_numbers else None

    def categories(self, gaps: Collection[str] = ()) -> tuple[str, ...]:
        """Each in its commonest spelling."""
        names: dict[str, str] = {}
        gaps = MISSING if self.holds_numbers else gaps
        for cell, _ in self.cells.most_common():
            if (key := category_key(cell)) is not None and key not in gaps:
                names.setdefault(key, key if key in _TRUTHS or key.isdigit() else cell)
        return tuple(names[key] for key in sorted(names, key=lambda key: (_number(key), key)))

    def common_categories(self) -> tuple[str, ...]:
        """Those that a crowd of rows has. A rarer one would point to its rows, and is unlearnt."""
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
        """`named` gives a column of numbers the benefit of the doubt."""
        distinct, rows = len(self.cells), self.cells.total()
        if not self.sample:
            return "is empty"
        if not named and distinct > 1 and names_people(self.name):
            return "seems to name people"
        if self.holds_numbers:
            id_name = _ID_NAME.search(self.name) or names_ids(self.name)
            is_id = distinct > FEW and (id_name or self._counts_rows() or self._holds_long_codes())
            return "looks like an id" if is_id and not named else None
        if self._holds_dates():
            return "holds dates (which --time-column takes)"
        if self.with_unit and distinct > FEW:
            example = quoted(self.with_unit)
            return f"holds numbers with a unit or symbol (remove it from cells such as {example})"
        count = len(self.categories())
        if count > MAX_CATEGORIES or (count > FEW and count > rows / 2):
            return f"looks like an id or free text, with {count:,} values in {rows:,} rows"
        if count > FEW and not named:
            return f"has {count:,} different texts, which could be names (if not, use --features)"
        if not self.common_categories():
            return "has no value that several rows share"
        return None

    def _holds_dates(self) -> bool:
        """However few: no later row has the same date. A few times of day do come again."""
        cells = self.sample[:: len(self.sample) // 50 + 1]
        times = [read_time(it) for it in cells if not read_number(it)]
        dates = sum(bool(it) and ("clock" not in it or len(self.sample) > FEW) for it in times)
        return dates > 0.9 * len(cells)

    def _holds_long_codes(self) -> bool:
        """Whole numbers of one length that come again and again, which no measurement does."""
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


def survey(source: Source, names: Sequence[str]) -> list[Column]:
    columns = [Column(name, Counter()) for name in names]
    for chunk in source.chunks((), names):
        for column in columns:
            column.cells.update(filter(None, chunk.texts[column.name]))
    texts = [column.name for column in columns if not column.holds_numbers]
    personal = held_by_few_people(source, texts, category_key)
    return [replace(column, personal=personal.get(column.name, ())) for column in columns]


def useful(columns: Sequence[Column], named: bool) -> list[Column]:
    """A useless column is refused if the user `named` it, and otherwise left out."""
    kept = []
    for column in columns:
        if not (why := column.why_useless(named)):
            kept.append(column)
        elif named:
            raise DataError(f"The column {quoted(column.name)} {why}. Take it out of --features.")
        else:
            log.warning("The column %s %s, and is left out.", quoted(column.name), why)
    if not kept:
        names = listed([column.name for column in columns]) or "none but the target"
        raise DataError(f"No column can be a feature ({names}). Name some with --features.")
    return kept


def _number(key: str) -> float:
    return read_number(key).get(".", 0.0)
