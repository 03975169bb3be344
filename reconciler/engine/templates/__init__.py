"""A template instance as one release, in which each namespace has a share that fails and is retried alone."""
