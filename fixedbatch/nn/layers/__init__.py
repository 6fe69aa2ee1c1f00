"""Mixins for the layers that no shared rule makes exact and static."""
