"""Reads CSV and its relatives, and refuses any row that doesn't belong under the header.

The standard library's strict reader splits the records. It reports a quote that is never closed,
where pyarrow's would take the rest of the file for one cell.
"""

import csv
import gzip
import re
import zlib
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from demur.errors import DataError, cause, quoted
from demur.files.tables import totals
from demur.files.tables.header import filled_width, find_header, first_row_fault, header_fault
from demur.files.tables.safe_text import unescaped
from demur.files.tables.table import Block, Table, WantedColumn
from demur.spellings import read_number

# The line on which a record starts, and its cells. A plain tuple, since every row makes one.
_Record = tuple[int, list[str]]

_HEAD_LINES = 100  # in which the header is looked for, and by which it is judged
_FOOT_ROWS = 3  # in which totals usually stand
_OPEN_QUOTE = 'has a quote that is not closed. Close it, and write "" for one inside a cell.'
_ALL_GAPS = (
    "could be an empty line, or a row in which every value is missing. Delete the line, or write "
    "NA in one of its cells."
)
_EMPTY_TEXT = 'could be an empty line, or an empty text. Delete the line, or write "" on it.'

# A column that nobody asked for may hold whole documents. The limit still bounds an open quote.
csv.field_size_limit(max(csv.field_size_limit(), 1 << 24))


class _LabelledRow(NamedTuple):
    """A row that begins with a word such as Total."""

    label: str
    rows_above: int
    line: int
    cells: list[str]


class DelimitedTable(Table):
    """A text file whose cells are separated by commas, semicolons, tabs or bars."""

    unit = "line"

    def __init__(
        self, path: Path, expect: Sequence[str], decimal: str | None, *, gzipped: bool
    ) -> None:
        self.path = path
        self._gzipped = gzipped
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

    def _blocks(self, wanted: Sequence[WantedColumn], rows: int) -> Iterator[Block]:
        remaining = self._rows()
        while True:
            lines = []
            # One flat list: keeping a list for each row doubles the time, in garbage collection.
            flat: list[str] = []
            for line, cells in islice(remaining, rows):
                lines.append(line)
                flat.extend(cells)
            if not lines:
                return
            width = len(flat) // len(lines)
            # A separator at the end of the header names a column that the rows may lack.
            columns = [
                flat[column.position :: width] if column.position < width else []
                for column in wanted
            ]
            for place, column in enumerate(wanted):
                if self._names[column.position] == self.free_text:
                    columns[place] = list(map(unescaped, columns[place]))
            yield Block(places=lines, columns=columns)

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

    def _records(self) -> Iterator[_Record]:
        """Yields the header, and every record below it."""
        separator = self._header.separator
        lines_above = self._header.lines_above
        # Strict parsing catches open quotes, but would also refuse padding after a closed one.
        padding = re.compile(rf'(?<!")((?:"")*") +(?={re.escape(separator)}|$)')
        lines = (
            padding.sub(r"\1", text) if '" ' in text else text
            for text in islice(self._lines(), lines_above, None)
        )
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
        line = lines_above + 1
        try:
            for cells in reader:
                last_line = lines_above + reader.line_num
                if last_line > line and _swallows_rows(cells, separator):
                    raise self._fault(line, _OPEN_QUOTE)
                yield line, cells
                line = last_line + 1
        except csv.Error as error:
            raise self._fault(line, _OPEN_QUOTE) from error

    def _unchecked_rows(self) -> Iterator[_Record]:
        """Yields the records under the header that aren't blank."""
        for line, cells in islice(self._records(), 1, None):
            if filled_width(cells):
                yield line, cells

    def _rows(self) -> Iterator[_Record]:
        """Yields the rows of data, all of one width, and refuses any other record but a blank."""
        # Most rows need no more than a look at their length and their first cell.
        suspect_start = re.compile(
            rf"(?:|{totals.LABEL}|\ufeff?{re.escape(self._names[0])})\s*", re.IGNORECASE
        )
        only_texts = self._names == [self.free_text]
        width = 0  # of the first row
        wider_than_header = False
        all_gaps_line = 0  # the first such line, which is plainly empty only if no row follows it
        labelled: dict[str, _LabelledRow] = {}  # the first row with each label
        count = 0
        for line, cells in islice(self._records(), 1, None):
            usual_width = width and len(cells) == width and not wider_than_header
            if not usual_width or suspect_start.fullmatch(cells[0]):
                if not (filled_width(cells) or (only_texts and len(cells) == 1)):
                    if not all_gaps_line and (only_texts or self._could_be_all_gaps(cells)):
                        all_gaps_line = line
                    continue
                if not width:
                    width = len(cells)
                    wider_than_header = width > len(self._names)
                self._check_shape(line, cells, width)
                label = self._label_of(cells)
                if totals.is_label(label) and label not in labelled:
                    labelled[label] = _LabelledRow(label, rows_above=count, line=line, cells=cells)
            if all_gaps_line:
                raise self._fault(all_gaps_line, _EMPTY_TEXT if only_texts else _ALL_GAPS)
            count += 1
            yield line, cells
        for row in labelled.values():
            if row.rows_above and self._is_total(row, at_foot=count - row.rows_above <= _FOOT_ROWS):
                raise self._fault(
                    row.line,
                    f"looks like a row of totals ({quoted(row.label)}). Remove it, or if that is a "
                    "category, move the row to the top.",
                )

    def _label_of(self, cells: list[str]) -> str:
        """Returns a row's first word, unless that is a free text, which may well be "Total"."""
        for name, cell in zip(self._names, cells, strict=False):
            if cell.strip():
                return "" if name == self.free_text else cell
        return ""

    def _could_be_all_gaps(self, blank_cells: list[str]) -> bool:
        """Tells whether a blank record could be a row in which every value is missing."""
        return self.takes_all_gaps and max(len(blank_cells), 1) >= filled_width(self._names)

    def _is_total(self, row: _LabelledRow, at_foot: bool) -> bool:
        """Judges a labelled row against the others, by reading the file again."""
        position = row.cells.index(row.label)
        label_column = (cells[position] for _, cells in self._unchecked_rows())
        if totals.holds_no_categories(label_column, at_foot):
            return True
        if not at_foot and "sub" not in row.label.lower():  # only subtotals stand midway
            return False
        above = (cells for _, cells in islice(self._unchecked_rows(), row.rows_above))
        return totals.sums_up(row.cells, above)

    def _check_header(self, expect: Sequence[str]) -> None:
        """Refuses a header that is really data, and a first row that is really more header."""
        # A repeat of the header gets its own refusal, when the rows are read.
        rows_by_line = {
            line: cells
            for line, cells in islice(self._unchecked_rows(), _HEAD_LINES)
            if [cell.strip() for cell in cells] != self._names
        }
        rows = list(rows_by_line.values())
        # One name may turn up in a row of data by chance, but hardly several.
        is_known_header = len(set(expect)) > 1 and set(expect) <= set(self.columns)
        fault = None if is_known_header else header_fault(self._names, rows)
        if fault:
            raise self._fault(self._header.lines_above + 1, fault)
        if fault := first_row_fault(rows):
            raise self._fault(min(rows_by_line), fault)

    def _check_shape(self, line: int, cells: list[str], width: int) -> None:
        """Refuses a repeat of the header, and a row with too few cells or too many."""
        named = filled_width(self._names)
        as_names = [cell.strip("\ufeff ").lower() for cell in cells[:named]]
        if as_names == [name.lower() for name in self._names[:named]]:
            raise self._fault(line, "repeats the header. Remove it.")
        if len(cells) < named or filled_width(cells) > len(self._names):
            expected = f"the header has {named}"
        elif len(cells) != width:
            # Even empty extras: a stray separator may have pushed the other cells along.
            expected = f"the first row has {width}"
        else:
            return
        separator = self._header.separator
        raise self._fault(
            line,
            f"has {len(cells)} cell(s), but {expected}: {quoted(separator.join(cells))}. "
            "Give every column a name and every row the same cells, and quote any that holds "
            f"{separator!r}.",
        )

    def _not_text(self) -> DataError:
        return DataError(f"{self.path.name} is not UTF-8 text. Save it as CSV UTF-8.")

    def _fault(self, line: int, fault: str) -> DataError:
        return DataError(f"{self.path.name} line {line} {fault}")


def _swallows_rows(cells: list[str], separator: str) -> bool:
    """Tells whether a record of several lines is really rows, joined by two stray quotes."""
    text = separator.join(cell if "\n" in cell else cell.replace(separator, "") for cell in cells)
    rows = [line.split(separator) for line in text.split("\n")]
    return all(len(row) == len(cells) and any(map(read_number, row)) for row in rows)
