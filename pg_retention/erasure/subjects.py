"""The subjects that a command line names, checked against one database."""

from dataclasses import dataclass

from pg_retention import output
from pg_retention.erasure.id_list import Entry, IdList
from pg_retention.errors import Failure
from pg_retention.server import Server

_MOST_NAMED = 10


@dataclass(frozen=True)
class Subjects:
    kind: str
    typed: list[str]
    listed: IdList | None

    def checked_ids(self, server: Server) -> list[str]:
        """Return each id once, or fail if any could belong to no subject of the kind."""
        first_of: dict[str, Entry] = {}
        for entry in [*(Entry(id, "") for id in self.typed), *self._from_file(server)]:
            first_of.setdefault(entry.id, entry)
        ids, entries = list(first_of), list(first_of.values())
        if unfit := server.select("unfit_ids", self.kind, ids):
            raise Failure(
                f'{output.count(len(unfit), "id")} cannot be of kind "{self.kind}",'
                " so nothing was requested",
                detail=_some([f"{entries[row['place'] - 1]} {row['problem']}." for row in unfit]),
            )
        if server.lacks_planner():
            output.remark("In the managed form, only an operator is told which ids have no rows.")
            return ids
        found = {row["given"] for row in server.select("find_subjects", self.kind, ids)}
        if absent := [f"{entry}." for entry in entries if entry.id not in found]:
            output.warn(
                f"no row was found for {output.count(len(absent), 'id')}",
                detail=_some(absent),
                hint="Check the spelling and the case. Such a request is done with nothing erased.",
            )
        return ids

    def _from_file(self, server: Server) -> list[Entry]:
        if not self.listed:
            return []
        columns = server.value(
            "SELECT ARRAY(SELECT id FROM retention.subjects WHERE lower(kind) = lower(%s))",
            self.kind,
        )
        return self.listed.entries(
            fits=lambda id: not server.select("unfit_ids", self.kind, [id]),
            column_names=["id", self.kind, f"{self.kind} id", *columns],
        )


def _some(lines: list[str]) -> str:
    more = [f"And {len(lines) - _MOST_NAMED:,} more."] * (len(lines) > _MOST_NAMED)
    return "\n".join(lines[:_MOST_NAMED] + more)
