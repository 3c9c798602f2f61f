"""Two whole systems to try: tables, sample rows and a policy file each."""

from dataclasses import dataclass
from pathlib import Path

from pg_retention.server import Server


@dataclass(frozen=True)
class Example:
    name: str
    # A subject that has expired rows, for the demo to hold.
    kind: str
    subject_id: str
    # Another, for it to erase, and a table with some of her rows, for a hold to delay that.
    erased_id: str
    held_table: str

    @property
    def policy_file(self) -> Path:
        return Path(__file__).parent / self.name / "retention.toml"

    def create_tables(self, server: Server) -> None:
        for script in ("schema.sql", "rows.sql"):
            server.execute(self.policy_file.with_name(script).read_text(encoding="utf-8"))
        server.execute("ANALYZE")


EXAMPLES = {
    example.name: example
    for example in (
        Example("platform", "user", "42", "37", "im_messages"),
        Example(
            "operations",
            "operation",
            "00000000-0000-4000-8000-000000000102",
            "00000000-0000-4000-8000-000000000006",
            "dead_letters",
        ),
    )
}
