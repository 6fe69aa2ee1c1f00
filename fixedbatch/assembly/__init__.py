"""Writing planned graphs into arrays of the budget's size."""
