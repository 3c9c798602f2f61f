"""A confirmed erasure: store the requests, carry them out, and say where each stands."""

from dataclasses import dataclass, field

from invoke.exceptions import Exit

from pg_retention import output, run, run_result
from pg_retention.erasure import showing
from pg_retention.erasure.subjects import Subjects
from pg_retention.errors import FAILED, WORK_LEFT, Failure
from pg_retention.server import Row, Server
from pg_retention.tasks.confirming import Confirmed

_REQUESTS = "SELECT *, starts_at > now() AS is_in_grace FROM retention.erasures"


@dataclass
class Erasure(Confirmed):
    verb, noun = "erase from", "erasure"
    # None stands for the stored requests whose grace has passed.
    subjects: Subjects | None
    # The other arguments of retention.request_erasures, and those of retention.erase.
    request_terms: Row
    run_terms: Row
    seconds: float | None
    # By database, what was chosen when it was first looked at. Nothing later is erased unseen.
    _ids: dict[str, list[str]] = field(default_factory=dict)
    _pending: dict[str, list[Row]] = field(default_factory=dict)

    @property
    def _was_put_off(self) -> bool:
        return self.request_terms["grace"] is not None

    def rehearse(self, server: Server, name: str) -> None:
        if self.as_json:
            output.json_rows(row for _, rows in self._plans(server, name) for row in rows)
        else:
            self._show_plan(server, name)
        output.remark("This was a dry run: nothing was requested or changed.")

    def _preview(self, server: Server, name: str) -> None:
        if not (self.subjects and server.lacks_planner()):
            super()._preview(server, name)
            return
        whom = _spelled(self.subjects.kind, self._ids_in(server, name, self.subjects))
        output.say(f"This requests the erasure of {whom}. Only an operator can see its plan.")
        self._shown[name] = [{"subjects": whom}]

    def _show_plan(self, server: Server, name: str) -> list[Row]:
        plans = self._plans(server, name)
        for whom, rows in plans:
            showing.show_plan(rows, whom)
        if not plans:
            output.say("No request is ready to be carried out.")
        # A request for a subject with no rows is still stored, and so still asked about.
        return [{"subjects": whom, "plan": rows} for whom, rows in plans]

    def _plans(self, server: Server, name: str) -> list[tuple[str, list[Row]]]:
        ids_of: dict[str, list[str]] = {}
        if self.subjects:
            ids_of[self.subjects.kind] = self._ids_in(server, name, self.subjects)
        else:
            for request in self._pending_in(server, name):
                ids_of.setdefault(request["kind"], []).append(request["subject_id"])
        return [
            (_spelled(kind, ids), server.select("plan_erasures", kind, ids))
            for kind, ids in ids_of.items()
        ]

    def _ids_in(self, server: Server, name: str, subjects: Subjects) -> list[str]:
        if name not in self._ids:
            self._ids[name] = subjects.checked_ids(server)
        return self._ids[name]

    def _pending_in(self, server: Server, name: str) -> list[Row]:
        if name not in self._pending:
            self._pending[name] = server.rows(
                f"{_REQUESTS} WHERE finished_at IS NULL AND starts_at <= now() ORDER BY request_id"
            )
        return self._pending[name]

    def _carry_out(self, server: Server, name: str) -> None:
        if self.subjects:
            ids = self._ids_in(server, name, self.subjects)
            numbers = server.result(
                "request_erasures", self.subjects.kind, ids, **self.request_terms
            )
        else:
            numbers = [request["request_id"] for request in self._pending_in(server, name)]
        ready = [
            request["request_id"]
            for request in _read(server, numbers)
            if not request["is_in_grace"] and request["finished_at"] is None
        ]
        result = run_result.Result()
        if ready and (self._may_erase(server) or not self.subjects):
            result = run.erase(server, {"requests": ready} | self.run_terms, self.seconds)
        elif ready:
            output.remark("Your role may only request. The scheduler or an operator will erase.")
        self._report(server, numbers, result)

    def _may_erase(self, server: Server) -> bool:
        return bool(
            server.value("SELECT has_function_privilege('retention.erase'::regproc, 'EXECUTE')")
        )

    def _report(self, server: Server, numbers: list[int], result: run_result.Result) -> None:
        if server.connection.closed:
            run_result.report(result, self.as_json)
            raise Failure("the requests are stored, and the scheduler will go on with them")
        requests = _read(server, numbers)
        if self.as_json:
            run_result.report(result, as_json=True, besides={"requests": requests})
        elif requests:
            run_result.report(result, as_json=False)
            if result.runs:
                output.say()
            showing.show_states(requests)
        else:
            output.say("No request is ready to be carried out.")
        if result.exit_status and any(request["state"] == "waiting" for request in requests):
            output.remark(
                'The requests stay stored. The scheduler or "erase --pending" goes on with them,'
                ' and "erasures --cancel" ends one.'
            )
        if not self._was_put_off and any(request["is_in_grace"] for request in requests):
            output.remark(
                "An earlier request is in its grace. To erase now, cancel that one first."
            )
        if status := self._exit_status(result, requests):
            raise Exit(code=status)

    def _exit_status(self, result: run_result.Result, requests: list[Row]) -> int:
        """A script that tells people that they are erased can rely on 0."""
        states = {r["state"] for r in requests if not (self._was_put_off and r["is_in_grace"])}
        if result.exit_status == FAILED or "incomplete" in states:
            return FAILED
        return WORK_LEFT if states - {"done"} else 0


def _read(server: Server, numbers: list[int]) -> list[Row]:
    with server.uncancelled():
        return server.rows(
            f"{_REQUESTS} WHERE request_id IN (SELECT unnest(%s::bigint[])) ORDER BY request_id",
            numbers,
        )


def _spelled(kind: str, ids: list[str]) -> str:
    return f"{kind} {ids[0]}" if len(ids) == 1 else f"{len(ids):,} subjects of kind {kind}"
