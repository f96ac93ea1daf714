"""The chains of a finished fit, as they stood at its end: for warm starts, and for extending it."""

import struct
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from stanserve_modelling.outputs.layout import Floats

CHAINS = "chains.json"
_HEADING = struct.Struct("<24sQ")
_MOST_FIELDS = 64


class FinishedChain(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    restarts: int
    last_rejection: str
    first_failure: str
    checkpoint: bytes  # In the format of sampler/io/checkpoint.hpp. A submitted program may have written it.

    def tuning(self, metric: str) -> dict[str, Any]:
        """Return the step size and the metric, as CmdStan saves them. Raise ValueError if they cannot be read."""
        try:
            fields = self._fields()
            size, inv_metric = len(fields["position"]), None
            if "scales" in fields:
                directions = fields["directions"].reshape(len(fields["stretches"]), size).tolist()
                metric, inv_metric = "low_rank", {name: fields[name].tolist() for name in ("scales", "stretches")}
                inv_metric["directions"] = directions
                if len(fields.get("hierarchy", ())):
                    inv_metric["hierarchy"] = fields["hierarchy"].tolist()
            values = inv_metric or fields["inv_metric"].reshape((size, size) if metric == "dense_e" else size).tolist()
            return {"stepsize": fields["step_size"].item(), "metric_type": metric, "inv_metric": values}
        except (KeyError, struct.error) as fault:
            raise ValueError("the checkpoint is damaged") from fault

    def _fields(self) -> dict[str, Floats]:
        fields, place = {}, 0
        for _ in range(_MOST_FIELDS):
            if place >= len(self.checkpoint):
                break
            name, count = _HEADING.unpack_from(self.checkpoint, place)
            values = np.frombuffer(self.checkpoint, count=min(count, 2**40), offset=place + _HEADING.size)
            fields[name.rstrip(b"\0").decode()] = values
            place += _HEADING.size + values.nbytes
        return fields


class FinishedChains(BaseModel):
    format_version: Literal[2] = 2
    build: str
    widths: dict[str, int]  # The number of columns of each variable that the chains write, kept or not.
    chains: list[FinishedChain]
