"""Every SQLSTATE that the command acts on."""

# The extension's own, as base/signals.py in the planner has them.
PROGRESS = "RT001"
SUMMARY = "RT101"
QUESTION = "RT102"

# PostgreSQL's.
INSUFFICIENT_PRIVILEGE = "42501"
LOCK_NOT_AVAILABLE = "55P03"
NOT_IN_PREREQUISITE_STATE = "55000"
QUERY_CANCELED = "57014"
