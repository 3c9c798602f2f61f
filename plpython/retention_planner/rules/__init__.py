"""Which rows a removal selects, which of them must stay, and what the others take along."""
