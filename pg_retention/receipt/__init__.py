"""One subject's receipt, for a terminal and as a page."""
