import csv
import gzip
import io
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from demur.errors import DataError
from demur.files.tables import open_table

NAN = float("nan")


@pytest.fixture
def save(tmp_path):
    def save(content, name="data.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


def numbers(path, names="ab", *, rows=4096, decimal=None):
    chunks = open_table(path, list(names), decimal=decimal).chunks(list(names), rows=rows)
    return np.concatenate([chunk.numbers for chunk in chunks])


def times(save, cells, rows):
    path = save("t;x\n" + "".join(f"{cell};0\n" for cell in cells))
    chunks = open_table(path).chunks([], times=["t"], rows=rows)
    return np.concatenate([chunk.times["t"] for chunk in chunks])


@pytest.mark.parametrize(
    "content",
    [
        "a,b\n1234.5,-2\n3,4\n",
        "a\tb\r\n1234.5\t-2\r\n3\t4",
        "a|b\r1234.5|-2\r3|4\r",
        "\ufeffsep=;\na;b\n1234,5;-2\n3;4\n",
        "a;b\n1.234,5;\u22122\n3;4\n",
        "a;b\n1\u202f234,5;-2\n3;4\n",
        "a;b\n1'234.5;-2\n3;4\n",
        '"a" , "b"\n"1,234.5" , "-2" \n 3 , 4 \n',
        " A ,B\n\n1234.5,-2\n,\n  \n3,4\n\n",
        "Prices, daily, in EUR\n# by hand\n\na,b\n1234.5,-2\n3,4\n",
        "Prices,\n,\na,b\n1234.5,-2\n3,4\n",
        "a,b,\n1234.5,-2,\n3,4,\n",
        "a,b\n1234.5,-2,\n3,4,\n",
        ',b,x,a,x\n0,-2,"two\nlines, here",1234.5,inf\n1,4,5" nail,3,\n',
    ],
)
@pytest.mark.parametrize("expect", [[], ["b"], ["a", "b"]])
def test_files_as_people_save_them_give_the_same_numbers(save, content, expect):
    (chunk,) = open_table(save(content), expect).chunks(["a", "b"])
    assert chunk.numbers.tolist() == [[1234.5, -2], [3, 4]]


def test_a_comma_in_every_cell_is_not_taken_for_the_separator(save):
    path = save("Patients, March\nweight, kg;height, m\n70,5;1,8\n60,1;1,7\n")
    assert numbers(path, ["weight, kg", "height, m"]).tolist() == [[70.5, 1.8], [60.1, 1.7]]


@pytest.mark.parametrize(
    ("separator", "names"),
    [
        (",", ["A1BG|1", "TP53|7157"]),
        (",", ["Bacteria;Firmicutes;Bacilli", "Bacteria;Bacteroidota"]),
        ("|", ["dose; mg", "age"]),
        (";", ["P(a|b)", "weight, kg"]),
    ],
)
def test_a_name_may_hold_another_separator_without_quotes(save, separator, names):
    lines = [["id", *names], [], ["first", "1", "2"], ["second", "3", "4"]]
    path = save("".join(separator.join(cells) + "\n" for cells in lines))
    assert numbers(path, names).tolist() == [[1, 2], [3, 4]]


def test_a_row_that_begins_with_a_hash_is_no_comment(save):
    assert numbers(save("id,a,b\n#1,1,2\n2,3,4\n")).tolist() == [[1, 2], [3, 4]]


def test_gzip_and_a_commented_header(save):
    assert numbers(save(gzip.compress(b"# a,b\n1,2\n"), "data.csv.gz")).tolist() == [[1, 2]]


@pytest.mark.parametrize("rows", [1, 2, 100])
@pytest.mark.parametrize(
    ("content", "decimal", "expected"),
    [
        ("a;b\n1.234;1\n2;0,5\n", None, [[1234, 1], [2, 0.5]]),
        ("a;b\n1.234;1\n2;0.5\n", None, [[1.234, 1], [2, 0.5]]),
        ("a;b\n1,234;1\n2;1,234,567\n", None, [[1234, 1], [2, 1234567]]),
        ("a;b\n0,125;1,234\n", None, [[0.125, 1.234]]),
        ("a,b\n1.234,1\n", None, [[1.234, 1]]),
        ("a;b\n1.234;1,234\n", ",", [[1234, 1.234]]),
        ("a;b\n1.234;1,234\n", ".", [[1.234, 1234]]),
        (
            "a,b\nTRUE,false\nNA, ?\nn/a,null\n1e3,NaN\n",
            None,
            [[1, 0], *[[NAN] * 2] * 2, [1e3, NAN]],
        ),
    ],
)
def test_cells_are_read_alike_wherever_chunks_are_cut(save, content, decimal, expected, rows):
    np.testing.assert_array_equal(numbers(save(content), rows=rows, decimal=decimal), expected)


def test_a_lone_column_takes_decimal_commas_only_when_told(save):
    path = save("a\n1,5\n2,5\n")
    assert numbers(path, "a", decimal=",").tolist() == [[1.5], [2.5]]
    with pytest.raises(DataError, match="line 2 has 2 cell"):
        numbers(path, "a")


@pytest.mark.parametrize("rows", [1, 100])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a;b\n1;2\n3;1.234\n", r"line 3, column 'b': '1.234' could be 1.234 or 1234.*`decimal="),
        ('a,b\n"1,234",2\n', "line 2, column 'a': '1,234' could be 1234 or 1.234"),
        ('a,b\n1.234,2\n"1,234",2\n', "could be"),
        ("a;b\n0.5;1\n0,5;1\n", "line 3, column 'a': '0,5' does not fit the decimal mark"),
        ("a;b\n0,5;1\n0.5;1\n", "line 3, column 'a': '0.5' does not fit the decimal mark"),
        ("a,b\n0.5,2\n3,12%\n", "line 3, column 'b': '12%' is not a number"),
        ("a,b\n0.5,2\n1_000,2\n", "'1_000' is not a number"),
        ("a,b\n-,2\n", "'-' is not a number.*leave a missing value empty"),
        ("a,b\n1 2,2\n", "'1 2' is not a number"),
        ("a,b\n1,-inf\n", "line 2, column 'b': '-inf' is infinite"),
        ("a,b\n1,1e999\n", "infinite"),
        ("a,b\n1,2\n3\n", "line 3 has 1 cell.*header has 2"),
        ("a,b\n1,2,3\n4,5,6\n", "line 2 has 3 cell.*header has 2"),
        ("a,b\n1,2\n3,4,5\n6,7,8\n9,10,11\n", "line 3 has 3 cell.*header has 2"),
        ("a,b\n1,2,\n4,5,6\n", "line 3 has 3 cell.*header has 2"),
        ("a,b,note\n1,2,\n1,234,5,\n", "line 3 has 4 cell.*first row has 3"),
        ('a,b,c\n1,2,"x\n3,4,y\n', "line 2 has a quote"),
        ('a,b,c\n1,2,"\n3,4,"\n5,6,z\n', "line 2 has a quote"),
        ('a,b,"c\n1,2,x\n3,4,"y"\n5,6,z\n', "line 1 has a quote"),
        ("a,b,a\n1,2,3\n", "more than one column for 'a'"),
        ("a b\n1 2\n", "Separate them with commas"),
        ("a,b\nkg,\n1,2\n3,4\n", "line 2 .*second line of header"),
        ("a,b\na,b\n1,2\n3,4\n", "line 2 repeats the header"),
        ("a,c\n1,2\n", "no column named 'b'. Its columns are 'a', 'c'"),
        ("a,b\n1,2\n\ufeffa,b\n3,4\n", "line 3 repeats the header"),
        ("a,b\n1,2\n\na,b,c\n3,4,5\n", "line 4 repeats the header"),
        ("id,a,b\n1,1,2\nTotal,1,2\n", "line 3 looks like a row of totals"),
        ("id,k,a,b\nx,u,1,2\ny,v,1,2\n,TOTAL:,2,4\n", "line 4 looks like a row of totals"),
        ("", "is empty"),
        ("\n \n", "is empty"),
        ("a,b\n,\n", "no rows"),
        ("a,b,\xe9\n1,2,3\n".encode("cp1252"), "UTF-8"),
        ("a,b\n1,2\n".encode("utf-16-le"), "UTF-8"),
        (b"PK\x03\x04\x14\x00", "Excel"),
        (gzip.compress(b"a,b\n1,2\n", mtime=0)[:-6], "Cannot read data.csv"),
    ],
)
def test_what_could_be_misread_is_refused(save, content, message, rows):
    with pytest.raises(DataError, match=message):
        numbers(save(content), rows=rows)


def test_paths_and_options_are_checked(tmp_path, save):
    with pytest.raises(DataError, match="No such file"):
        open_table(tmp_path / "absent.csv")
    with pytest.raises(DataError, match="directory"):
        open_table(tmp_path)
    with pytest.raises(DataError, match="`decimal=`"):
        open_table(save("a\n1\n"), decimal="comma")


def test_total_may_be_a_category(save):
    path = save("kind,a\npartial,1\ntotal,2\npartial,3\ntotal,4\n")
    assert numbers(path, "a").ravel().tolist() == [1, 2, 3, 4]


def shops(last):
    kinds = ("low", "grade 2")
    rows = [f"{kinds[shop % 2]},{shop + 0.5},{shop % 3},x\n" for shop in range(1, 31)]
    return "kind,a,b,note\n" + "".join(rows) + last


@pytest.mark.parametrize("label", ["average", "Total", "subtotal", "mean"])
def test_a_category_like_a_total_may_first_appear_in_the_last_row(save, label):
    assert numbers(save(shops(f"{label},7.5,2,x\n")))[-2:].tolist() == [[30.5, 0], [7.5, 2]]


@pytest.mark.parametrize(
    "last",
    [
        "Total,480,30,x",
        "average,16.0,1,x",
        "Total,4000,900,x",
        "average,7.5,2,",
        "Subtotal,480,30,x" + "\nlow,1,1,x" * 9,
    ],
    ids=["sums", "means", "of more rows", "with a hole", "midway"],
)
def test_totals_among_categories_are_known_by_their_values(save, last):
    with pytest.raises(DataError, match="line 32 looks like a row of totals"):
        numbers(save(shops(last)))


@pytest.mark.parametrize("expect", [[], ["1"], ["y"]])
@pytest.mark.parametrize(
    "content",
    [
        "0.6,33.6,1\n0.1,20,0\n0.3,25,1\n",
        "5.1;3.5;setosa\n4.9;3.0;setosa\n6.3;3.3;virginica\n",
        "P1,2024-01-01,61,?\nP2,2024-01-02,40,3\nP3,2024-01-03,70,4\n",
        "p,x,s\ne,x,s\np,b,y\ne,b,y\np,x,s\n",
    ],
)
def test_a_row_of_data_is_not_taken_for_the_header(save, content, expect):
    with pytest.raises(DataError, match=r"line \d .*no header. Add a first line"):
        open_table(save(content), expect)


@pytest.mark.parametrize(
    "header", ["0,1,2", "2019,2020,2021", "4000,3998,3996", "1,0.5,y", "spam,ham,2019"]
)
def test_numbers_may_be_names(save, header):
    table = open_table(save(f"{header}\n0.5,1,2\n1.5,0,3\n"))
    assert table.columns == header.split(",")


@pytest.mark.parametrize(
    ("content", "expected"),
    [(",a,\n0,1,\n", []), (",a\n0.5,1\n", [1]), ("a,,b\n1,x,2\n", [2]), ("a,\n1\n", [])],
)
def test_a_column_without_a_name_is_told_from_an_index_or_a_last_comma(save, content, expected):
    assert open_table(save(content)).nameless() == expected


def test_a_line_of_units_is_not_taken_for_a_row(save):
    with pytest.raises(DataError, match=r"line 2 .*'kg', 'cm'.*second line of header"):
        open_table(save("a,b,y\nkg,cm,\n70,180,no\n60,170,yes\n"), ["y"])


def test_columns_are_found_by_the_closest_spelling(save):
    table = open_table(save(",x,X,Unit\u00a0 Price,cafe\u0301,a_b,a-b\n0,1,2,3,4,5,6\n"))
    assert table.columns[:2] == ["x", "X"]
    columns = [table.find(name) for name in ("X", "unit_price", "CAF\xc9", "A_B", "y")]
    assert columns == ["X", "Unit\u00a0 Price", "cafe\u0301", "a_b", None]
    with pytest.raises(DataError, match="more than one"):
        table.find("a b")
    with pytest.raises(DataError, match="for both"):
        list(table.chunks(["unit price", "unit_price"]))


def test_texts_keep_their_spelling_and_rows_their_line(save):
    table = open_table(save('Title\n\nLand,a\n NA ,1\n\n"x\ny",2\n,3\n007,4\n'), ["a"])
    for _ in range(2):
        chunks = list(table.chunks(["a"], ["land"], rows=3))
        assert [chunk.texts["land"] for chunk in chunks] == [["NA", "x\ny", None], ["007"]]
        assert [chunks[0].where(1), chunks[1].where(0)] == ["data.csv line 6", "data.csv line 9"]


FEB_1 = 1706745600
DAY = 86400


@pytest.mark.parametrize("rows", [1, 100])
@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["2024-02-01", "", "2024/2/2"], [FEB_1, NAN, FEB_1 + DAY]),
        (["01/02/2024", "13/02/2024"], [FEB_1, FEB_1 + 12 * DAY]),
        (["2/1/24", "2/13/24"], [FEB_1, FEB_1 + 12 * DAY]),
        (["01.02.2024 01:00", "13.02.2024"], [FEB_1 + 3600, FEB_1 + 12 * DAY]),
        (["1-Feb-24", "Thursday, February 1st, 2024", "Feb 2024", "2024-02"], [FEB_1] * 4),
        (["2024-02-01T01:00:00+01:00", "2024-02-01 00:00:00 UTC"], [FEB_1] * 2),
        (["Feb 1, 2024 12:00 AM", "1 Feb 2024 1:00 PM"], [FEB_1, FEB_1 + 13 * 3600]),
        (["1 Feb 2024 01:00 GMT+0100", "31 Jan 2024 7:00 pm UTC-05:00"], [FEB_1] * 2),
        (["9:30", "09:30:01.5"], [34200, 34201.5]),
        (["20240201", "3", "2,5"], [20240201, 3, 2.5]),
    ],
)
def test_times(save, cells, expected, rows):
    np.testing.assert_array_equal(times(save, cells, rows), expected)


@pytest.mark.parametrize("rows", [1, 100])
@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/02/2024", "03/02/2024"], "line 2, column 't': '01/02/2024' has no clear order"),
        (["13/02/24"], "no clear order"),
        (["13/02/2024", "02/13/2024"], "line 3.*not written like the rest"),
        (["2024-02-01", "45323"], "line 3.*not written like the rest"),
        (["45323", "2024-02-01"], "line 3.*not written like the rest"),
        (["2024-02-30"], "is not a date"),
        (["2024/13/02"], "is not a date"),
        (["Feb 24"], "is not a date"),
        (["1 Feb 2024 10:00 EST"], "is not a date"),
        (["2024-02-01 25:00"], "is not a date"),
    ],
)
def test_unclear_times_are_refused(save, cells, message, rows):
    with pytest.raises(DataError, match=message):
        times(save, cells, rows)


@settings(derandomize=True, database=None, max_examples=100, deadline=None)
@given(
    values=st.lists(st.tuples(*[st.integers(-(10**10), 10**10)] * 2), min_size=1, max_size=6),
    places=st.integers(0, 4),
    marks=st.sampled_from([(".", ""), (".", ","), (",", ""), (",", "."), (",", " "), (".", "'")]),
    separator=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    note=st.text(' ",;\t|x', max_size=6) | st.just("two,\nlines"),
    rows=st.integers(1, 4),
)
def test_any_dialect_round_trips(
    tmp_path_factory, values, places, marks, separator, quoting, note, rows
):
    # The last row holds the only sure evidence of the decimal mark.
    expected = [[value / 10**places for value in row] for row in values]
    spell = str.maketrans({".": marks[0], ",": marks[1]})
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, quoting=quoting)
    writer.writerow(["a", "note", "b"])
    for row in expected:
        a, b = (f"{value:,.{places}f}".translate(spell) for value in row)
        writer.writerow([a, note, b])
    writer.writerow(["0.5".translate(spell), "", "0"])
    path = tmp_path_factory.getbasetemp() / "dialect.csv"
    path.write_bytes(text.getvalue().encode())
    assert numbers(path, rows=rows).tolist() == [*expected, [0.5, 0]]


def test_memory_does_not_grow_with_the_file(save):
    # No cell settles the decimal mark, so the search for evidence reads the whole file too.
    path = save("a,b\n" + f"1.234,{'x' * 1000}\n" * 10_000)
    tracemalloc.start()
    count = sum(len(chunk.numbers) for chunk in open_table(path).chunks(["a"], rows=100))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert count == 10_000
    assert peak < path.stat().st_size / 2


def test_csv_does_not_import_pyarrow(save):
    program = (
        "import pathlib, sys; from demur.files.tables import open_table; "
        "list(open_table(pathlib.Path(sys.argv[1])).chunks(['a'])); "
        "assert 'pyarrow' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program, save("a\n1\n")], check=True)
