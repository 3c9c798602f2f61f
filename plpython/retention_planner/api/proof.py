"""What a receipt, and the export of one subject's rows, ask."""

from ..erasure.receipt import kept_rows_query, subject_rows_query

__all__ = ["kept_rows_query", "subject_rows_query"]
