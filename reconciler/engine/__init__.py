"""One pass over what an owner declares, for the CLI and the daemon alike. Start reading at `passes.py`."""
