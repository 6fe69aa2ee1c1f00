"""What stands in for `poptorch_geometric`."""
