"""Commits, hand edits and faults against the real daemon, and what must hold all the while. See docs/faults.md."""
