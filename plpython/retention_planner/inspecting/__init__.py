"""Questions about policies and holds, answered from the sets that a purge itself uses."""
