"""The planner: pure functions from policies and catalog facts to statements and findings."""
