"""A text is safe in a spreadsheet, and comes back from it as it was."""

from hypothesis import example, given
from hypothesis import strategies as st

from demur.files.tables.safe_text import spreadsheet_safe, unescaped


@given(st.text("'=+-@\t 1a", max_size=5))
@example("'=already quoted")
def test_any_text_comes_back_and_none_starts_a_formula(text):
    cell = spreadsheet_safe(text)
    assert unescaped(cell) == text
    assert not cell.lstrip().startswith(("=", "@"))
