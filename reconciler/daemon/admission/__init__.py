"""The validating webhook, through which the daemon learns who writes to a managed object."""
