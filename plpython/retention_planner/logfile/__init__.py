"""The system log. This is the only part of the planner that touches the disk."""
