"""The compiled loops that copy and trim graphs, and the programs that they run."""
