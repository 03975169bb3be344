"""Deploys the same files with the real tool and with us, and compares what the API servers store."""
