"""Graphs as one flat array for each field, and the ways to get them so."""
