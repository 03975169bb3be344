"""Git repositories: fetched into a cache, or the one that the CLI is run in."""
