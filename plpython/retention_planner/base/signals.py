"""The SQLSTATEs with which our own statements and routines signal to each other.

A routine writes one as its name in lower case between at signs, and the builder fills in the code.
"""

# A block was rolled back on purpose. The second has the block's answer as its message.
# No code may end in 000: a handler of such a code catches its whole class, so all of these.
ROLLED_BACK = "RT099"
ANSWERED = "RT007"

# A batch is taken back, and tried again in another way.
TOO_MANY_ROWS = "RT002"
RACED = "RT003"
TABLE_BUSY = "RT005"
TORN_GROUP = "RT006"
MISCOUNTED = "RT010"
# A trigger or a function deleted or overwrote a covered row.
TOOK_COVERED_ROW = "RT020"

# Rows that a batch would change are in compressed chunks, which the message names.
COMPRESSED = "RT030"

# A partition is not dropped: the application wanted it, or it has a row that must stay.
GAVE_WAY = "RT008"
PINNED = "RT009"

# A policy fails.
NEVER_CLEARED = "RT004"
CURSOR_LEFT_OPEN = "RT011"

# Callers see these three, so their codes are fixed: a run's error, and two kinds of notice.
RUN_FAILED = "RT100"
PROGRESS = "RT001"
SUMMARY = "RT101"

# In the managed form, a message that asks the planner in the client.
QUESTION = "RT102"
