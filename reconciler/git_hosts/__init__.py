"""The APIs of Git hosts: pull requests, their comments and commit statuses. `providers.py` has the table."""
