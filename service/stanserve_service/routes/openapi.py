"""Completes FastAPI's OpenAPI document: bodies that the routes parse themselves, problems, and keys."""

from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from stanserve_common.problems import Problem
from stanserve_core.options import METHODS
from stanserve_core.requests import BatchRequest, InputsRequest, JobRequest, ModelRequest
from stanserve_service.http.access import needs_key
from stanserve_service.http.replies import PROBLEM_JSON
from stanserve_service.intake.prediction_request import PredictionRequest
from stanserve_service.intake.table_request import TableRequest

_REFERENCE = "#/components/schemas/{model}"
_COIN = {"model": "bernoulli", "data": {"n": 10, "x": [0, 1, 0, 0, 0, 0, 0, 0, 0, 1]}}
_PROGRAM = "data { real y; }\nparameters { real mu; }\nmodel { y ~ normal(mu, 1); }\n"
_EXAMPLES: dict[type[BaseModel], dict[str, Any]] = {
    JobRequest: {
        "A shipped model": _COIN,
        "With options": _COIN | {"seed": 7, "options": {"chains": 2, "adapt_delta": 0.9}, "labels": {"store": "17"}},
        "Static HMC": _COIN | {"options": {"algorithm": "hmc", "step_size": 0.3, "num_steps": 5}},
        "The mode": _COIN | {"method": "optimize"},
        "A formula": {"formula": "y ~ x", "table": {"x": [1, 2, 3, 4, 5, 6], "y": [2.1, 3.9, 6.2, 7.8, 10.3, 11.9]}},
        "Your own program": {"program": _PROGRAM, "data": {"y": 1.5}},
    },
    ModelRequest: {"A program": {"program": _PROGRAM}},
    InputsRequest: {"For bernoulli": {"data": _COIN["data"]}},
    TableRequest: {"A column": {"model": "bernoulli", "csv": "x\n0\n1\n0\n"}},
    PredictionRequest: {"Two rows": {"table": {"x": [2.5, 7]}}},
    BatchRequest: {
        "Two coins": {
            "model": "bernoulli",
            "data": {"n": 3},
            "items": [{"data": {"x": x}, "labels": {"coin": name}} for name, x in (("a", [0, 1, 0]), ("b", [1, 1, 0]))],
        }
    },
}
_PROBLEMS = {
    400: "`invalid_request`: the body is not readable JSON.",
    401: "`unauthorized`: the API key is missing or wrong.",
    403: "`forbidden`: the request is from another site, needs an admin, or sends a program that cannot be confined.",
    404: "`not_found`.",
    408: "`invalid_request`: the body stopped coming.",
    409: "`not_ready`, `conflict` or `idempotency_conflict`.",
    413: "`too_large`.",
    415: "`invalid_request`: the body is not plain JSON, or a file of a type that a data set takes.",
    422: "`invalid_request`, `invalid_data` or `invalid_program`.",
    429: "`queue_full` or `too_many_requests`. See Retry-After.",
    503: "`unavailable`. See Retry-After.",
    507: "`storage_full`.",
}


def _reference(model: type[BaseModel]) -> dict[str, str]:
    return {"$ref": _REFERENCE.format(model=model.__name__)}


def body(model: type[BaseModel]) -> dict[str, Any]:
    """Declares a body that FastAPI must not parse: it would keep the last of two keys, and echo input."""
    examples = {name: {"value": value} for name, value in _EXAMPLES[model].items()}
    content = {"application/json": {"schema": _reference(model), "examples": examples}}
    return {"requestBody": {"required": True, "content": content}}


def complete(app: FastAPI) -> None:
    generate = app.openapi

    def openapi() -> dict[str, Any]:
        return app.openapi_schema or _completed(generate())

    app.openapi = openapi  # type: ignore[method-assign]


def _completed(document: dict[str, Any]) -> dict[str, Any]:
    extra: list[type[BaseModel]] = [*_EXAMPLES, *METHODS.values(), Problem]
    _, found = models_json_schema([(model, "validation") for model in extra], ref_template=_REFERENCE)
    schemas = document["components"]["schemas"] = found["$defs"] | document["components"]["schemas"]
    for name in ("HTTPValidationError", "ValidationError"):
        del schemas[name]
    for request in (JobRequest, BatchRequest):
        options = {"description": "Those of the `method`.", "anyOf": list(map(_reference, METHODS.values()))}
        schemas[request.__name__]["properties"]["options"] = options
    document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}

    problem = {PROBLEM_JSON: {"schema": _reference(Problem)}}
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            statuses = [403, 503]
            if needs_key(path):
                operation["security"] = [{"key": []}, {}]
                statuses += [401, 404, 409, 413, 422, 429, 507]
            if method == "post":
                statuses += [400, 408, 415]
            for status in sorted(statuses):
                operation["responses"][str(status)] = {"description": _PROBLEMS[status], "content": problem}
    return document
