"""Other libraries' graphs."""
