"""Finding cases."""

import itertools
import random

import pytest

from support.outcomes import SURE


def found(server, **query):
    cases = []
    after = {}
    while True:
        page = server.http.get("/v1/reviews", params=query | after).raise_for_status().json()
        cases += [(case["id"], case["row"]) for case in page["reviews"]]
        if not page["next"]:
            return cases
        after = {"after": page["next"]}


def test_every_search_agrees_with_a_plain_filter_page_by_page(server):
    draw = random.Random(0)
    cases = []
    for number in range(12):
        model = draw.choice(["held", "sorter"])
        id = f"batch{number}"
        contexts = [{"ward": draw.randrange(2), "bed": draw.randrange(3)} for _ in range(4)]
        server.predict(model, [[0.01, 0, 0]] * 4, id=id, context=contexts)
        for row, context in enumerate(contexts):
            status = draw.choice(["open", "resolved"])
            if status == "resolved":
                verdict = {"id": id, "row": row, "verdict": "reject"}
                server.http.post(f"/v1/models/{model}/reviews", json=verdict).raise_for_status()
            pairs = {f"{key}={value}" for key, value in context.items()}
            cases.append(((id, row), model, status, pairs, {"", id, *map(str, context.values())}))
    for model, status, where, search in itertools.product(
        [{}, {"model": "held"}],
        ["open", "resolved", "all"],
        [[], ["ward=1"], ["bed=2", "ward=0"]],
        ["", "2", "batch3"],
    ):
        expected = [
            place
            for place, case_model, state, pairs, texts in cases
            if model.get("model", case_model) == case_model and status in (state, "all")
            if pairs >= set(where) and search in texts
        ]
        order = draw.choice(["oldest", "newest"])
        query = {"status": status, "where": where, "search": search, "order": order, "limit": 7}
        assert found(server, **model, **query) == expected[:: 1 if order == "oldest" else -1], query


def test_a_case_is_found_by_a_word_in_any_spelling_and_text_stays_text(server):
    context = {"Unit": "Östra Wing", "day": "2024-03-02", "tag": "100%_'; --\x00"}
    server.predict("held", [SURE], id="Case-558/b", context=context)
    for text in ("case-558/B", "558", "ÖSTRA", " östra  wing", "2024-03-02T00:00Z", context["tag"]):
        assert found(server, search=text) == [("Case-558/b", 0)], text
    assert found(server, where="unit=östra wing") == [("Case-558/b", 0)]
    for text in ("%", "55", "2024-02-03", "\x00"):
        assert found(server, search=text) == []


TYPED = {
    "patient": "MRN-00123/b",
    "name": "Anna Maria Berg",
    "bed": 7,
    "code": "0042",
    "room": "W12",
    "dose": 1.5,
    "tiny": 1e-7,
    "volume": 12500,
    "day": "2024-03-02",
    "seen": "2024-03-05T14:30:00Z",
    "ref": "a=b, c: d",
}


def test_a_case_is_found_by_what_people_type_and_its_neighbour_is_not(server):
    # It has the same words, but not together.
    neighbour = {"patient": "MRN-00124/b", "bed": 123, "name": "Anna Lind", "ward": "W", "at": 12}
    server.predict("held", [SURE] * 2, id="order-2024-03-09-KO", context=[neighbour, TYPED])

    def rows_found(text):
        return [row for id, row in found(server, search=text) if id.startswith("order")]

    for text in (
        *("MRN-00123", "mrn-123", "MRN123", "00123/b", "“MRN-00123/b”", "W-12", "#W12"),
        *("Anna Berg", "Berg, Anna", "anna 7", "007", "42", "1.50", "1,5", "1e-7", "12,500"),
        *("2 March 2024", "3/2/2024", "02.03.2024", "3/5/2024, 2:30:00 PM", "berg 2024-03-02"),
        *("a=b, c: d", "bed: 7 · code: 0042", "bed=007, dose=1.50", "order-2024-03-09-KO, row 1"),
    ):
        assert rows_found(text) == [1], text
    assert rows_found("2024-03-09-ko") == [0, 1]
    for text in ("MRN-125", "Lind Berg", "123-MRN", "bed=42", "2024-03-03", "1.6", "inf", "1e999"):
        assert rows_found(text) == [], text


def test_a_part_is_found_page_by_page_among_many_cases_with_the_same_words(server):
    tags = {20: "P-7", 40: "P-7 x", 1150: "P-7 x", 1170: "P-7"}  # too far apart for one page
    contexts = [{"tag": tags.get(row, "7-P")} for row in range(1200)]
    server.predict("held", [SURE] * 1200, id="many", context=contexts)
    rows = list(tags)
    for order, expected in (("oldest", rows), ("newest", rows[::-1])):
        for limit in (1, 50):
            cases = found(server, search="p-7", limit=limit, order=order)
            assert [row for _, row in cases] == expected


@pytest.mark.parametrize(
    "query",
    ["where=ward", "where=ward=", "status=closed", "order=up", "after=1", "search=" + "x" * 201],
)
def test_an_unclear_search_is_refused(server, query):
    assert server.http.get(f"/v1/reviews?{query}").status_code == 422


def test_a_bad_cursor_is_told_what_a_cursor_is(server):
    reply = server.http.get("/v1/reviews?after=first")
    assert reply.status_code == 422
    assert "'after' is 'first'. Give the last page's `next`" in reply.text
