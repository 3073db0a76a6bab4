"""The route that explains a stored answer."""

from typing import Annotated

from fastapi import FastAPI, Query, Request, Response

from demur.core.context import where_from_pairs
from demur.core.replies import SILENT
from demur.errors import ForbiddenError
from demur.journal import reads
from demur.journal.explain import explanation
from demur.people import Role
from demur.server.recorder import Recorder
from demur.server.service import Service
from demur.transports.http.body import Bodies
from demur.transports.http.encode import json_response
from demur.transports.http.journal.requests import NEXT, Limit
from demur.transports.http.roles import Confines, caller_of, confinement_of, needs


def add_routes(app: FastAPI, service: Service, recorder: Recorder, bodies: Bodies) -> None:
    @app.get(
        "/v1/models/{name}/answers",
        tags=["journal"],
        summary="Why an answer was what it was",
        **needs(Role.REVIEW, Role.READ, confines=Confines.SITES),
    )
    async def explain(
        name: str,
        request: Request,
        id: str,
        row: int | None = None,
        where: Annotated[list[str] | None, Query(description="KEY=VALUE, of the context.")] = None,
        limit: Limit = explanation.PAGE_ROWS,
        after: Annotated[int | None, Query(description=NEXT)] = None,
    ) -> Response:
        """Each reply goes on the audit trail, as `read-case`."""
        question = explanation.Question(
            model=name,
            id=id,
            row=row,
            where=where_from_pairs(where or ()),
            after=after,
            limit=limit,
            confinement=confinement_of(request),
        )
        explained = await recorder.run(explanation.of_answer, question)
        is_silent = any(one.prediction.has_reason(SILENT) for one in explained.rows)
        if is_silent and Role.READ not in caller_of(request).roles:
            # A reviewer who saw it could act on it, and the trial would no longer be blind.
            raise ForbiddenError("This answer is from a silent trial, so it needs the role read.")
        if shown := [explained_row.row for explained_row in explained.rows]:
            await recorder.run(reads.record, caller_of(request).person, name, id, shown)
        return json_response(explained)
