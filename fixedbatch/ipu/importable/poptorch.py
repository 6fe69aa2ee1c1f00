"""Imported as `poptorch`, it replaces itself with the emulator."""

from fixedbatch import ipu

if __name__ == "poptorch":
    ipu.use("emulator")
    ipu.install()
