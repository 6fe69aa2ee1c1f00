"""The loaders and samplers, which connect datasets, plans and assembly."""
