"""Which archived rows may leave for a file, and the batch that then removes them."""
