"""The journal's tables, as of the newest format. A change here needs a migration."""

import sqlalchemy as sa

# The newest revision in migrations/versions.
FORMAT = "6"

metadata = sa.MetaData()
# SQLite numbers rows by itself only in a column declared INTEGER.
_Key = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def _count(name: str) -> sa.Column[int]:
    return sa.Column(name, sa.BigInteger, nullable=False, server_default="0")


def _answer_and_row() -> tuple[sa.Column[int], sa.Column[int]]:
    return (
        sa.Column("answer", _Key, primary_key=True, autoincrement=False),
        sa.Column("position", sa.Integer, primary_key=True, autoincrement=False),
    )


def _version_and_subgroup() -> tuple[sa.Column[int], sa.Column[int]]:
    return (
        sa.Column("version_key", _Key, primary_key=True, autoincrement=False),
        sa.Column("number", sa.Integer, primary_key=True, autoincrement=False),
    )


# Times are seconds since 1970, in UTC. Users' text is kept as JSON in binary columns, because
# PostgreSQL's text refuses some characters.

# One row for each bundle served. Whoever writes for a version locks its row first, which puts
# answers and outcomes in one order across workers and replicas. The row of a model's first version
# is also the lock on what belongs to its name: its stops, its evidence and its stakes.
versions = sa.Table(
    "versions",
    metadata,
    sa.Column("key", _Key, primary_key=True),
    sa.Column("model", sa.Text, nullable=False),
    sa.Column("version", sa.Text, nullable=False),
    sa.Column("sha256", sa.Text, nullable=False),
    sa.Column("manifest", sa.LargeBinary, nullable=False),
    _count("rows"),
    _count("trades"),
    _count("outcomes"),
    _count("trades_judged"),
    _count("reviews_open"),
    sa.Column("widening", sa.Double, nullable=False, server_default="0"),
    sa.Column("watch", sa.LargeBinary, nullable=False),
    sa.UniqueConstraint("model", "version", "sha256", name="versions_once"),
)

# The same state for each subgroup of a version, under that version's lock.
subgroups = sa.Table(
    "subgroups",
    metadata,
    *_version_and_subgroup(),
    *map(_count, ("rows", "trades", "outcomes", "trades_judged")),
    sa.Column("watch", sa.LargeBinary, nullable=False),
)

# The bets of the test for drift on each subgroup's inputs, under its version's lock.
input_bets = sa.Table(
    "input_bets",
    metadata,
    *_version_and_subgroup(),
    sa.Column("state", sa.LargeBinary, nullable=False),
)

# The breaker's stops. A row is never updated, and a key is never used again.
stops = sa.Table(
    "stops",
    metadata,
    sa.Column("key", _Key, primary_key=True),
    sa.Column("content", sa.LargeBinary, nullable=False),
    sqlite_autoincrement=True,
)

# The breaker's evidence. `scope` is the term of a subgroup, or 0 for all of a model's rows.
evidence = sa.Table(
    "evidence",
    metadata,
    sa.Column("model", sa.Text, primary_key=True),
    sa.Column("scope", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("state", sa.LargeBinary, nullable=False),
)

# What that evidence showed when it was last weighed, in a few bytes.
breaker_readings = sa.Table(
    "breaker_readings",
    metadata,
    sa.Column("model", sa.Text, primary_key=True),
    sa.Column("scope", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("state", sa.LargeBinary, nullable=False),
)

# The errors and the profit of each day. `day` is an ordinal date, and `time` its last outcome's.
daily_sums = sa.Table(
    "daily_sums",
    metadata,
    sa.Column("model", sa.Text, primary_key=True),
    sa.Column("scope", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("day", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("time", sa.Double, nullable=False),
    sa.Column("state", sa.LargeBinary, nullable=False),
)

# How each model's tests divide its chance of a false trip.
stakes = sa.Table(
    "stakes",
    metadata,
    sa.Column("model", sa.Text, primary_key=True),
    sa.Column("state", sa.LargeBinary, nullable=False),
)

# Hashes of recent rows, by which a stale row is recognised. `seen_at` is the time of its latest
# answer, or null if that was given in a caller's own process, and so isn't stored.
recent_rows = sa.Table(
    "recent_rows",
    metadata,
    sa.Column("model", sa.Text, primary_key=True),
    sa.Column("hash", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("times", sa.Text, nullable=False),
    sa.Column("turn", sa.BigInteger, nullable=False),
    sa.Column("seen_at", sa.Double),
    sa.Index("recent_rows_by_turn", "model", "turn"),
    sqlite_with_rowid=False,
)

# One row for each request that was answered.
answers = sa.Table(
    "answers",
    metadata,
    sa.Column("key", _Key, primary_key=True),
    sa.Column("model", sa.Text, nullable=False),
    sa.Column("id", sa.LargeBinary, nullable=False),
    sa.Column("version_key", _Key, nullable=False),
    sa.Column("time", sa.Double, nullable=False),
    # Both as `stored_forms` encodes them. A row that was erased or pruned keeps its place.
    sa.Column("inputs", sa.LargeBinary, nullable=False),
    sa.Column("reply", sa.LargeBinary, nullable=False),
    # The version's state when it answered, for replays and for the lag of outcomes.
    sa.Column("outcomes_seen", sa.BigInteger, nullable=False),
    sa.Column("tripped", sa.Boolean, nullable=False),
    sa.Column("widening", sa.Double),
    sa.Column("signals", sa.LargeBinary),  # null in an answer from before format 5
    sa.UniqueConstraint("id", "model", name="answers_once"),
    sqlite_autoincrement=True,
)
# The bytes that reading or rewriting an answer must carry.
ANSWER_BYTES = sa.func.length(answers.c.inputs) + sa.func.length(answers.c.reply)
# True of every answer, but only a query that says it is served by this index. Otherwise PostgreSQL
# would look for an id among all the answers of a model that is newer than its statistics.
BY_TIME = answers.c.version_key > sa.literal_column("0")
sa.Index(
    "answers_by_time",
    *answers.c["model", "time", "key"],
    sqlite_where=BY_TIME,
    postgresql_where=BY_TIME,
)

# One row for each value in each answered row's context.
contexts = sa.Table(
    "contexts",
    metadata,
    *_answer_and_row(),
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("value", sa.LargeBinary, nullable=False),
    # A hash of the model, the name and the value, however they are spelled.
    sa.Column("term", sa.BigInteger, nullable=False),
    # The row's subgroup, or 0, if the gate traded it.
    sa.Column("traded_in", sa.Integer),
    sa.Index("contexts_found", "term", "answer", "position"),
)

# The cases: rows that were held for a person, with their verdicts once they are resolved.
reviews = sa.Table(
    "reviews",
    metadata,
    *_answer_and_row(),
    sa.Column("model", sa.Text, nullable=False),
    sa.Column("resolved_at", sa.Double),
    sa.Column("verdict", sa.LargeBinary),
)
for _name, _which in (
    ("reviews_open_by_model", reviews.c.resolved_at.is_(None)),
    ("reviews_resolved", reviews.c.resolved_at.is_not(None)),
):
    _columns = reviews.c["model", "answer", "position"]
    sa.Index(_name, *_columns, sqlite_where=_which, postgresql_where=_which)

# What each case can be found by. Cases have their own index, since most rows are none.
case_terms = sa.Table(
    "case_terms",
    metadata,
    *_answer_and_row(),
    sa.Column("term", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("resolved", sa.Boolean, nullable=False),
    sa.Index("case_terms_found", "term", "resolved", "answer", "position"),
    sqlite_with_rowid=False,
)

# The rows that a retry got otherwise than they are stored. `codes` are those of its reasons.
held_retries = sa.Table(
    "held_retries",
    metadata,
    *_answer_and_row(),
    sa.Column("codes", sa.Text, primary_key=True),
    sa.Column("first_time", sa.Double, nullable=False),
    sa.Column("last_time", sa.Double, nullable=False),
    sa.Column("retries", sa.BigInteger, nullable=False),
    sa.Column("prediction", sa.LargeBinary, nullable=False),
)

# What each row turned out to be.
outcomes = sa.Table(
    "outcomes",
    metadata,
    *_answer_and_row(),
    sa.Column("time", sa.Double, nullable=False),
    sa.Column("value", sa.LargeBinary, nullable=False),
)

# Corrections of outcomes.
amendments = sa.Table(
    "amendments",
    metadata,
    sa.Column("key", _Key, primary_key=True),
    sa.Column("answer", _Key, nullable=False, index=True),
    sa.Column("position", sa.Integer, nullable=False),
    sa.Column("time", sa.Double, nullable=False),
    sa.Column("change", sa.LargeBinary, nullable=False),
)

# Sums for each minute and each hour, so that an overview never reads the answers themselves.
tallies = sa.Table(
    "tallies",
    metadata,
    sa.Column("version_key", _Key, primary_key=True, autoincrement=False),
    sa.Column("seconds", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("start", sa.BigInteger, primary_key=True, autoincrement=False),
    _count("trade"),
    _count("reduce"),
    _count("human_review"),
    _count("abstain"),
    _count("measured"),
    sa.Column("disagreement", sa.Double, nullable=False, server_default="0"),
)

# The audit trail. Triggers refuse any change to it.
events = sa.Table(
    "events",
    metadata,
    sa.Column("key", _Key, primary_key=True),
    sa.Column("time", sa.Double, nullable=False),
    sa.Column("who", sa.Text, nullable=False),
    sa.Column("via", sa.Text, nullable=False),
    sa.Column("action", sa.Text, nullable=False),
    sa.Column("facts", sa.LargeBinary, nullable=False),
    sa.Column("model", sa.Text),
    sa.Column("once", sa.Text),
    sa.UniqueConstraint("once", name="events_once"),
    sa.Index("events_by_action", "action", "key"),
    sa.Index("events_by_model", "action", "model", "key"),
    sa.Index("events_by_person", "who", "action", "key"),
    sa.Index("events_by_time", "time", "key"),
)

# The terms of the context of each row that an event is about. They are erased with that row.
event_terms = sa.Table(
    "event_terms",
    metadata,
    sa.Column("term", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("action", sa.Text, primary_key=True),
    sa.Column("event", _Key, primary_key=True, autoincrement=False),
    sa.Column("answer", _Key, nullable=False),
    sa.Column("position", sa.Integer, nullable=False),
    sa.Index("event_terms_by_row", "answer", "position"),
    sqlite_with_rowid=False,
)

# The part of an event that is about one row or one context, and can be erased with it.
remarks = sa.Table(
    "remarks",
    metadata,
    sa.Column("event", _Key, primary_key=True, autoincrement=False),
    sa.Column("answer", _Key, index=True),
    sa.Column("position", sa.Integer),
    sa.Column("content", sa.LargeBinary, nullable=False),
)

# The halts in force. `terms` is JSON, with a term for each key, and is empty for a whole model.
halts = sa.Table(
    "halts",
    metadata,
    sa.Column("model", sa.Text, primary_key=True),
    sa.Column("terms", sa.Text, primary_key=True),
    sa.Column("event", _Key, nullable=False),
)

# Each model's limits, with the event that last changed them, and any stop by its drawdown.
limits = sa.Table(
    "limits",
    metadata,
    sa.Column("model", sa.Text, primary_key=True),
    sa.Column("position", sa.Double),
    sa.Column("drawdown", sa.Double),
    sa.Column("event", _Key, nullable=False),
    sa.Column("stopped_at", sa.Double),
    sa.Column("why_stopped", sa.Text),
)

# Sums of profit over time, with `scope` as in `evidence`. `since` is the time of an upgrade, if the
# model had outcomes before it.
profit_books = sa.Table(
    "profit_books",
    metadata,
    sa.Column("model", sa.Text, primary_key=True),
    sa.Column("scope", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("since", sa.Double),
    sa.Column("figures", sa.LargeBinary, nullable=False),
    sa.Column("book", sa.LargeBinary, nullable=False),
)

# Sums on their way into those books, while the rest of a request or a file of outcomes is written.
profit_notes = sa.Table(
    "profit_notes",
    metadata,
    sa.Column("key", _Key, primary_key=True),
    sa.Column("model", sa.Text, nullable=False),
    sa.Column("scope", sa.BigInteger, nullable=False),
    sa.Column("delivery", sa.BigInteger, nullable=False),
    sa.Column("time", sa.Double, nullable=False),
    sa.Column("note", sa.LargeBinary, nullable=False),
    sa.Index("profit_notes_by_book", "model", "scope"),
)

# Each stretch of time in which a version ran in the live one's shadow. `Challenge` has the details.
challenges = sa.Table(
    "challenges",
    metadata,
    sa.Column("key", _Key, primary_key=True),
    sa.Column("model", sa.Text, nullable=False),
    sa.Column("live_key", _Key, nullable=False),
    sa.Column("shadow_key", _Key, nullable=False),
    sa.Column("began_at", sa.Double, nullable=False),
    sa.Column("ended_at", sa.Double),
    sa.Column("after_answer", _Key, nullable=False),
    sa.Column("last_answer", _Key),
    sa.Column("done_to", _Key, nullable=False),
    # The live version's count of rows, when it began and when it ended.
    sa.Column("rows_before", sa.BigInteger, nullable=False),
    sa.Column("rows_after", sa.BigInteger),
    _count("rows_done"),
    _count("turn"),
    sa.Column("comparison", sa.LargeBinary),
    # The worker that runs the shadow, and when it last said so.
    sa.Column("keeper", sa.Text, nullable=False, server_default=""),
    sa.Column("kept_at", sa.Double, nullable=False, server_default="0"),
)

# A shadow's predictions for the rows of one answer, as a list in JSON.
shadow_answers = sa.Table(
    "shadow_answers",
    metadata,
    sa.Column("answer", _Key, primary_key=True, autoincrement=False),
    sa.Column("challenge", _Key, primary_key=True, autoincrement=False),
    sa.Column("predictions", sa.LargeBinary, nullable=False),
)

# Large answers whose rows of `contexts` and `case_terms` are being written ahead of them. Readers
# pass over those rows. `touched_at` is the time of the latest slice, or null once it is given up.
drafts = sa.Table(
    "drafts",
    metadata,
    sa.Column("answer", _Key, primary_key=True, autoincrement=False),
    sa.Column("model", sa.Text, nullable=False),
    sa.Column("time", sa.Double, nullable=False),
    sa.Column("touched_at", sa.Double),
)


def not_drafted(answer: sa.ColumnElement[int]) -> sa.ColumnElement[bool]:
    """Returns the condition that an answer's key isn't that of an unfinished draft."""
    return answer.not_in(sa.select(drafts.c.answer))
