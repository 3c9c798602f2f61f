"""Erasure requests: lists of ids, and saving requests for a restored database."""
