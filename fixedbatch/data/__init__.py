"""What a dataset holds: its schema, its sizes, and its graphs as columns."""
