"""A run: steps in one shell, with inputs, outputs and a log. It is a Job in the daemon and a process in the CLI."""
