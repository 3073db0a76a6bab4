"""CSV and its relatives, record by record, refusing rows that do not belong under the header."""

import csv
import gzip
import re
import zlib
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from demur.errors import DataError, cause, quoted
from demur.files.tables import totals
from demur.files.tables.header import filled_width, find_header
from demur.files.tables.header_checks import first_row_fault, header_fault
from demur.files.tables.table import Block, Role, Table
from demur.spellings import read_number

_HEAD_LINES = 100
_OPEN_QUOTE = 'has a quote that is not closed. Close it, and write "" for one inside a cell.'

_ALL_GAPS = (
    "could be an empty line, or a row in which every value is missing. Delete the line, or write "
    "NA in one of its cells."
)

# A column that nobody asked for may hold whole documents. The limit still bounds an open quote.
csv.field_size_limit(max(csv.field_size_limit(), 1 << 24))


class DelimitedTable(Table):
    unit = "line"

    def __init__(
        self, path: Path, expect: Sequence[str], decimal: str | None, *, gzipped: bool
    ) -> None:
        self.path, self._gzipped = path, gzipped
        head = list(islice(self._lines(), _HEAD_LINES))
        if head and "\0" in head[0]:
            raise self._not_text()
        try:
            header = find_header(head, expect, decimal)
        except csv.Error as error:
            raise DataError(f"{path.name} is not a table: {cause(error)}.") from error
        if header is None:
            raise DataError(f"{path.name} is empty. It needs a header, and rows below that.")
        super().__init__(path, header.names, decimal)
        self._header = header
        # Semicolons come from countries where 1.234 is over a thousand.
        self.favours_point = header.separator != ";"
        self._check_header(expect)

    def _check_header(self, expect: Sequence[str]) -> None:
        # A repeat of the header gets its own refusal, when the rows are read.
        head = [
            (line, cells)
            for line, cells in islice(self._body(), _HEAD_LINES)
            if [cell.strip() for cell in cells] != self._names
        ]
        rows = [cells for _, cells in head]
        # One name may turn up in a row of data by chance, but hardly several.
        known = len(set(expect)) > 1 and set(expect) <= set(self.columns)
        if not known and (fault := header_fault(self._names, rows)):
            raise self._fault(self._header.lines_above + 1, fault)
        if fault := first_row_fault(rows):
            raise self._fault(head[0][0], fault)

    def _not_text(self) -> DataError:
        return DataError(f"{self.path.name} is not UTF-8 text. Save it as CSV UTF-8.")

    def _fault(self, line: int, fault: str) -> DataError:
        return DataError(f"{self.path.name} line {line} {fault}")

    def _lines(self) -> Iterator[str]:
        opener = gzip.open if self._gzipped else open
        try:
            with opener(self.path, "rt", encoding="utf-8-sig") as file:
                yield from file
        except UnicodeDecodeError as error:
            raise self._not_text() from error
        except (OSError, EOFError, zlib.error) as error:
            raise DataError(
                f"Cannot read {self.path.name}: {cause(error)}. Save or copy it again."
            ) from error

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        """Each record from the header on, with the line on which it starts."""
        _, separator, skipped = self._header
        # Strict parsing catches open quotes, but would also refuse padding after a closed one.
        padding = re.compile(rf'(?<!")((?:"")*") +(?={re.escape(separator)}|$)')
        lines = (
            padding.sub(r"\1", line) if '" ' in line else line
            for line in islice(self._lines(), skipped, None)
        )
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
        line = skipped + 1
        try:
            for cells in reader:
                after = skipped + reader.line_num + 1
                if after > line + 1 and _swallows_rows(cells, separator):
                    raise self._fault(line, _OPEN_QUOTE)
                yield line, cells
                line = after
        except csv.Error as error:
            raise self._fault(line, _OPEN_QUOTE) from error

    def _body(self) -> Iterator[tuple[int, list[str]]]:
        """The records under the header that aren't blank, unchecked."""
        return (record for record in islice(self._records(), 1, None) if filled_width(record[1]))

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        """The records that are rows of data."""
        # Most rows need no more than a look at their length and their first cell.
        starts = rf"(?:|{totals.LABEL}|\ufeff?{re.escape(self._names[0])})\s*"
        suspect = re.compile(starts, re.IGNORECASE)
        first: list[str] = []
        width, overhang, count = -1, False, 0
        all_gaps = 0  # such a line, which is plainly empty only if no row follows it
        labelled: dict[str, tuple[int, int, list[str]]] = {}
        for line, cells in islice(self._records(), 1, None):
            if len(cells) != width or overhang or suspect.fullmatch(cells[0]):
                if not filled_width(cells):
                    if self.takes_all_gaps and max(len(cells), 1) >= filled_width(self._names):
                        all_gaps = all_gaps or line
                    continue
                first = first or cells
                width, overhang = len(first), len(first) > len(self._names)
                self._check_shape(line, cells, width)
                label = next(filter(str.strip, cells))
                if totals.is_label(label) and label not in labelled:
                    labelled[label] = count, line, cells
            if all_gaps:
                raise self._fault(all_gaps, _ALL_GAPS)
            count += 1
            yield line, cells
        for label, (row, line, cells) in labelled.items():
            if row and self._is_total(label, row, cells, at_foot=row >= count - 3):
                raise self._fault(
                    line,
                    f"looks like a row of totals ({quoted(label)}). Remove it, or if that is a "
                    "category, move the row to the top.",
                )

    def _is_total(self, label: str, row: int, cells: list[str], at_foot: bool) -> bool:
        """Judges the first row with this label, by reading the file again."""
        at = cells.index(label)
        if totals.names_rows((other[at] for _, other in self._body()), at_foot):
            return True
        above = (other for _, other in islice(self._body(), row))
        return (at_foot or "sub" in label.lower()) and totals.sums_up(cells, above)

    def _check_shape(self, line: int, cells: list[str], width: int) -> None:
        named = filled_width(self._names)
        if [cell.strip("\ufeff ").lower() for cell in cells[:named]] == [
            name.lower() for name in self._names[:named]
        ]:
            raise self._fault(line, "repeats the header. Remove it.")
        if len(cells) < named or filled_width(cells) > len(self._names):
            other = f"the header has {named}"
        elif len(cells) != width:
            # Even empty extras: a stray separator may have pushed the other cells along.
            other = f"the first row has {width}"
        else:
            return
        raise self._fault(
            line,
            f"has {len(cells)} cell(s), but {other}: {quoted(self._header.separator.join(cells))}. "
            "Give every column a name and every row the same cells, and quote any that holds "
            f"{self._header.separator!r}.",
        )

    def _blocks(self, wanted: Sequence[tuple[int, Role]], rows: int) -> Iterator[Block]:
        remaining = self._rows()
        while True:
            # One flat list: keeping a list for each row doubles the time, in garbage collection.
            lines, flat = [], []
            for line, cells in islice(remaining, rows):
                lines.append(line)
                flat.extend(cells)
            if not lines:
                return
            yield lines, [flat[at :: len(cells)] if at < len(cells) else [] for at, _ in wanted]


def _swallows_rows(cells: list[str], separator: str) -> bool:
    """Whether a record of several lines is really several rows, joined by two stray quotes."""
    text = separator.join(cell if "\n" in cell else cell.replace(separator, "") for cell in cells)
    rows = [line.split(separator) for line in text.split("\n")]
    return all(len(row) == len(cells) and any(map(read_number, row)) for row in rows)
