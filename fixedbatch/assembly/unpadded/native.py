"""Another library's batch, without padding."""

from __future__ import annotations

from typing import Sequence

import numpy as np

from ...schema import pyg
from ...schema.infer import infer
from ...schema.survey import Ids, survey
from ...sources.columnar.reader import Reader
from ...sources.formats import GraphFormat, adopt
from .exact import ExactAssembler


def batch_natively(format: GraphFormat, samples: Sequence[object], ids: Ids) -> object:
    if format.collate is not None:
        return format.collate(samples)
    graphs = adopt(samples, ids)
    schema = infer(survey(graphs, ids, ()), {})
    columns = Reader(schema, ()).read(graphs, ids)
    batch = ExactAssembler(schema, (), fresh=False).assemble(columns, np.arange(len(ids)), np.asarray(ids, np.int64))
    return batch if format.write is None else format.to_batch(pyg.attributes(batch)[None])
