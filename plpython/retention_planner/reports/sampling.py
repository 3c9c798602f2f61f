"""How much of a table `status` reads."""

from ..model.catalog import Table

# A table of up to this many blocks is read whole, and this many are sampled of a larger one.
BLOCKS_READ = 256
# Judging a row follows its relations, which costs far more than reading it.
ROWS_JUDGED = 200


def sampled_table(table: Table, blocks: int) -> str:
    """A FROM item, `t`, for a table of that many blocks."""
    if blocks <= BLOCKS_READ:
        return f"{table.name} AS t"
    return f"{table.name} AS t TABLESAMPLE SYSTEM ({100 * BLOCKS_READ / blocks}) REPEATABLE (0)"
