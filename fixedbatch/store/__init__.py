"""`GraphStore` and its disk format, which `docs/store.md` describes."""
