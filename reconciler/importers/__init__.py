"""Converts other tools' files to our resources, and names whatever does not carry over."""
