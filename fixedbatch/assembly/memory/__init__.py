"""The memory of batches, and how it crosses from a worker or to a device."""
