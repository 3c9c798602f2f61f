"""Archives: what reaches their rows, and how those rows are put back."""
