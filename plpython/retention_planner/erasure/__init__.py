"""Erasing a subject: declaring rules, putting them in order, planning, and looking again."""
