"""The start of the `pg-retention` program."""

import atexit
import gc

# New objects between two searches for garbage. At the default of 700, imports spend a tenth of
# their time in searches that find none.
_COLLECT_AFTER = 100_000


def main(argv: list[str] | None = None) -> None:
    gc.set_threshold(_COLLECT_AFTER)
    # Nor need Python search them all once more as it exits.
    atexit.register(gc.freeze)
    from pg_retention.command_line import program

    program.main(argv)


if __name__ == "__main__":
    main()
