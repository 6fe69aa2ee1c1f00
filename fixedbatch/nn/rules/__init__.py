"""Static forms of the operations that many layers share, and the masks that they read."""
