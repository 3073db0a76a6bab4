"""Makes the database itself refuse to change the audit trail. Migrations depend on it."""

import sqlalchemy as sa

_REFUSAL = "'The audit trail can only be added to.'"
_STATEMENTS = {
    "sqlite": [
        f"CREATE TRIGGER events_no_{change.lower()} BEFORE {change} ON events "
        f"BEGIN SELECT RAISE(ABORT, {_REFUSAL}); END"
        for change in ("UPDATE", "DELETE")
    ],
    "postgresql": [
        "CREATE OR REPLACE FUNCTION events_refusal() RETURNS trigger LANGUAGE plpgsql "
        f"AS $$ BEGIN RAISE EXCEPTION {_REFUSAL}; END $$",
        "CREATE TRIGGER events_append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON events "
        "EXECUTE FUNCTION events_refusal()",
    ],
}


def guard_events(connection: sa.Connection) -> None:
    """Adds the triggers that refuse to update or delete an event."""
    for statement in _STATEMENTS[connection.dialect.name]:
        connection.exec_driver_sql(statement)


def guard_against_replacing(connection: sa.Connection) -> None:
    """Adds a trigger against SQLite's INSERT OR REPLACE, which fires none for deletions."""
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql(
            "CREATE TRIGGER events_no_replace BEFORE INSERT ON events "
            "WHEN EXISTS (SELECT 1 FROM events WHERE key = NEW.key OR once = NEW.once) "
            f"BEGIN SELECT RAISE(ABORT, {_REFUSAL}); END"
        )
