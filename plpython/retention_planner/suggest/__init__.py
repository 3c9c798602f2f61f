"""A draft of a policy file, from the catalog and from counts over samples of the rows."""
