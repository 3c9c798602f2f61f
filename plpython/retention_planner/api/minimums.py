"""What the declaration of a minimum asks."""

from ..declare.minimum import compile_minimum, keeps_less, sample_query

__all__ = ["compile_minimum", "keeps_less", "sample_query"]
