"""Other libraries' graphs, with one file for each library. None is imported unless the user has done so."""

from . import dgl, dicts, fairchem, jraph, mace, nequip, schnetpack, torchdrug
from .format import GraphFormat
from .registry import adopt, blank_state, format_named, format_of, library_of, register_format

__all__ = ["GraphFormat", "adopt", "blank_state", "format_named", "format_of", "library_of", "register_format"]

# Of the formats that match a dict, the last has its way.
for _library in (dgl, torchdrug, jraph, mace, fairchem, dicts, nequip, schnetpack):
    register_format(_library.CLASS, _library.FORMAT)
