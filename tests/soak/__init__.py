"""Writers, holders and purgers on a throwaway cluster that keeps failing under them."""
