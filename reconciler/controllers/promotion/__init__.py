"""What an Environment has to do with the others of its namespace, and with a commit that goes wrong."""
