"""What every controller runs on. It knows none of our resources."""
