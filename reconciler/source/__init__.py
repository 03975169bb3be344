"""What a `source` names, as a folder on disk."""
