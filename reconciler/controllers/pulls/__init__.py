"""Puts the plan of each open pull request on it, as a comment and a commit status."""
