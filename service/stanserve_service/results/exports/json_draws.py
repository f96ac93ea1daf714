"""Draws as JSON: each variable as [chain][draw][declared shape], in Stan's own spelling."""

from collections.abc import Iterator
from pathlib import Path

import orjson

from stanserve_modelling.outputs.draws import Draws
from stanserve_modelling.outputs.nesting import nested


def stream(draws: Draws, warmup: bool, scratch: Path) -> Iterator[bytes]:
    variables = draws.layout.variables
    for opening, is_statistic in ((b'{"draws":{', False), (b'},"sample_stats":{', True)):
        yield opening
        group = [variable for variable in variables if (variable.role == "statistic") == is_statistic]
        for index, variable in enumerate(group):
            yield b"%s%s:[" % (b"," if index else b"", orjson.dumps(variable.name))
            for chain, first, slab in draws.slabs([variable], scratch, warmup=warmup):
                values = orjson.dumps(nested(variable.shape, slab), option=orjson.OPT_SERIALIZE_NUMPY)
                yield (b"," if first else b"],[" if chain else b"[") + values[1:-1]
            yield b"]]"
    shapes = {variable.name: variable.shape.model_dump() for variable in variables if variable.role != "statistic"}
    yield b'},"shapes":%s,"warmup":%d}' % (orjson.dumps(shapes), draws.layout.warmup if warmup else 0)
