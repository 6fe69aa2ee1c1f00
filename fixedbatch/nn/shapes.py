"""Finding the line of a model whose shapes or control flow depend on the data."""

from __future__ import annotations

import traceback
from pathlib import Path
from typing import Any, Callable, Sequence

import torch
import torch_geometric
from torch._subclasses.fake_tensor import DataDependentOutputException, DynamicOutputShapeException, FakeTensorMode

from ..sources.nested.tensors import map_tensors
from .convert.catalog import is_static
from .sandbox import sandbox

_TORCH, _PYG, _OURS = (Path(file).parent for file in (torch.__file__, torch_geometric.__file__, __file__))
#: What torch says, in errors of no class of their own, when the values of a fake tensor are asked for.
_READS_VALUES = ("not supported for tensor subclasses", "data-dependent", "Cannot access data pointer")
#: By a word in the library functions on the way to the operation.
_FIXES = {
    "self_loops": "Add the self-loops to the dataset, and pass add_self_loops=False.",
    "global_": "Pass size=batch.num_graphs to the pooling.",
    "to_dense": "Pass batch_size=batch.num_graphs and max_num_nodes.",
}
_CONVERT = "Or convert the model with fixedbatch.nn.make_static."
_BY_NATURE = "This layer returns as many rows as the values decide, so it has no static form."
_SHAPE_FIX = "Keep every row and mask instead, with torch.where or fixedbatch.nn.masked_mean."
_VALUE_FIX = "Pass sizes that come from shapes (size=, dim_size=, batch_size=, num_nodes=), or use torch.where."


def find_dynamic_shape(function: Callable[..., Any], *args: Any, **kwargs: Any) -> str | None:
    """`None` if the call has static shapes; otherwise the line and the operation at fault, and the way out.

    The call runs on tensors that hold no values. It changes neither its arguments nor the modules that it calls.

    Examples:
        >>> import torch
        >>> from fixedbatch.nn.shapes import find_dynamic_shape
        >>> x = torch.ones(3)
        >>> find_dynamic_shape(torch.relu, x) is None
        True
        >>> "depends on the data" in find_dynamic_shape(lambda x: x[x > 0], x)
        True
    """
    known = [getattr(function, "__self__", function), *args, *kwargs.values()]
    static = any(isinstance(value, torch.nn.Module) and is_static(value) for value in known)
    mode = FakeTensorMode(allow_non_fake_inputs=True)
    fake_args, fake_kwargs = map_tensors((args, kwargs), mode.from_tensor)
    try:
        with sandbox(known, mode.from_tensor), mode:
            function(*fake_args, **fake_kwargs)
    except (DataDependentOutputException, DynamicOutputShapeException) as error:
        return _describe(error, str(error.func), static)
    except RuntimeError as error:
        if not any(words in str(error) for words in _READS_VALUES):
            raise
        return _describe(error, "a conversion to Python or NumPy", static)
    return None


def users_frame(frames: Sequence[traceback.FrameSummary]) -> int:
    """The number of the innermost frame that lies outside torch, PyG and this package.

    For a model that is PyG's own, it is the innermost `forward` there.
    """
    outside = (at for at, frame in enumerate(frames) if not any(_inside(frame, p) for p in (_TORCH, _PYG, _OURS)))
    layers = (at for at, frame in enumerate(frames) if frame.name == "forward" and _inside(frame, _PYG))
    return max(outside, default=max(layers, default=len(frames) - 1))


def _describe(error: Exception, operation: str, static: bool) -> str:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not _inside(frame, _TORCH)]
    at = users_frame(frames)
    inner = [frame for frame in frames[at:] if _inside(frame, _PYG)]
    shape = isinstance(error, DynamicOutputShapeException)
    fixes = (fix for word, fix in _FIXES.items() if any(word in frame.name for frame in inner))
    converted = static or any(Path(frame.filename) == _OURS / "convert" / "static.py" for frame in frames)
    pooled = any(_inside(frame, _PYG / "nn" / "pool") and not frame.name.startswith("global_") for frame in inner)
    fix = next(fixes, _SHAPE_FIX if shape else _VALUE_FIX)
    if converted and any(_inside(frame, _OURS / "rules") and frame.name == "length_for" for frame in frames):
        fix = "The model takes in the filler rows of a dense batch. Mask them, or pass max_num_nodes."
    lines = [
        f"{frames[at].filename}:{frames[at].lineno}: {'a shape' if shape else 'a Python value'} depends on the data, "
        f"through {operation}" + (f" in PyG's {inner[-1].name} ({Path(inner[-1].filename).name})." if inner else "."),
        f"    {frames[at].line}" if frames[at].line else "",
        _BY_NATURE if pooled else fix if converted or not inner else f"{fix} {_CONVERT}",
    ]
    return "\n".join(filter(None, lines))


def _inside(frame: traceback.FrameSummary, package: Path) -> bool:
    path = Path(frame.filename)
    # PyG writes each layer's `propagate` to a temporary file that is named after the layer's module.
    return package in path.parents or (package is _PYG and path.name.startswith(f"{package.name}."))
