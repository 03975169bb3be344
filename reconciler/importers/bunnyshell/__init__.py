"""Bunnyshell's bunnyshell.yaml."""
