"""Imported as `poptorch_geometric`, it replaces itself with this library's."""

from fixedbatch import ipu

if __name__ == "poptorch_geometric":
    ipu.install()
