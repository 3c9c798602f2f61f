"""The managed form: the routines as plain SQL, with the planner in this process."""
