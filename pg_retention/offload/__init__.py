"""Moving archived rows to Parquet files. Its modules need pyarrow, which is an optional extra."""

from pg_retention.errors import Failure

# Older ones mark a time of day as being in UTC.
_OLDEST_PYARROW = 22


def require_pyarrow() -> None:
    hint = f"Install it beside this command: pip install 'pyarrow>={_OLDEST_PYARROW}'."
    try:
        import pyarrow
    except ImportError:
        raise Failure("offload needs pyarrow, which is not installed", hint=hint) from None
    if int(pyarrow.__version__.partition(".")[0]) < _OLDEST_PYARROW:
        raise Failure(f"offload needs a newer pyarrow than {pyarrow.__version__}", hint=hint)
