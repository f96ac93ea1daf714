"""Tables that need a running service, or stanc. The rest are in unit/."""

import base64

from stanserve_common.tables.sizes import declared_sizes
from stanserve_core.programs.analysis import analyse
from stanserve_core.programs.library import Entry
from stanserve_modelling.programs.models import Source
from unit.test_tables import CLEAN, workbook


def test_the_route_takes_text_or_a_files_bytes(api):
    def send(**fields):
        return api.send_json("/v1/tables", {"model": "hierarchical_normal", **fields}).json()

    text = "y\tsigma\n1.5\t1234.5\n-2\t4\n"
    assert send(csv=text)["data"] == CLEAN
    for content in (text.encode("utf-16"), workbook(a=[["y", "sigma"], [1.5, 1234.5], [-2, 4]])):
        assert send(file=base64.b64encode(content).decode())["data"] == CLEAN
    assert send(file=base64.b64encode(workbook()).decode())["code"] == "invalid_data"
    assert send(file="y,sigma")["code"] == send()["code"] == "invalid_request"


def test_sizes_are_read_from_declarations_of_any_style(stan):
    program = """functions { real f(data real x) { return x; } }
    data { int N; int K; // vector[K] y;
      array[N] int<lower=0, upper={1, 2}[K]> a, b; array[N] row_vector[K] c; vector[N + 1] d;
    #include ./more
    } transformed data { vector[K] e; }"""
    model = analyse(stan.confinement, Source(program=program, includes={"more": "matrix<lower=0>[ K,N ] y;"}))
    sizes = {"a": ["N"], "b": ["N"], "c": ["N", "K"], "d": ["N + 1"], "y": ["K", "N"]}
    assert declared_sizes(Entry(model).document()) == sizes
