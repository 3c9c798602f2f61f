"""The `pg-retention` program: the same tasks as `invoke` runs, without a tasks.py."""

from invoke.exceptions import ParseError
from invoke.program import Program

from pg_retention import __version__
from pg_retention.tasks import namespace


class _Program(Program):
    def parse_tasks(self) -> None:
        """invoke would read `purge --confirm audit` as two tasks, and purge by every policy."""
        super().parse_tasks()
        if len(self.tasks) > 1 or self.core.remainder:
            stray = self.core.remainder or self.tasks[1].name
            raise ParseError(f'unexpected "{stray}": give one task, and a policy as --policy NAME')

    def print_help(self) -> None:
        """Leave out invoke's options for shell commands, which no task here runs."""
        print("Data retention for PostgreSQL, with legal holds and an audit.")
        print(f"\nUsage: {self.binary} TASK [OPTIONS]")
        print(f"       {self.binary} TASK --help")
        print(f"       {self.binary} --version\n")
        self.list_tasks()
        print("Exit status: 0 done, 1 refused or failed, 3 stopped with work left.")


def main(argv: list[str] | None = None) -> None:
    _Program(__version__, namespace, name="pg-retention", binary="pg-retention").run(argv)


if __name__ == "__main__":
    main()
