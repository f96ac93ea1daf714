"""Translates a model to the C++ that is compiled against native/prelude.hpp."""

import re
from collections.abc import Callable

from stanserve_core.problems import StanserveError
from stanserve_core.stan.confinement import Confinement
from stanserve_core.stan.models import Model, Source
from stanserve_core.stan.stanc import INCLUDE_FOLDER, Complaint, run_stanc

# Legal in Stan, but taken in the generated class. So is the name of any C macro.
_TAKEN = frozenset(
    """Eigen RNG T_ USING_R VecI VecR VecVar boost constrained_param_names get_constrained_sizedtypes get_dims
    get_param_names get_unconstrained_sizedtypes log_prob log_prob_impl model_base_crtp
    model_compile_info model_name size_t stan stanserve std transform_inits transform_inits_impl
    unconstrain_array unconstrain_array_impl unconstrained_param_names write_array write_array_impl""".split()
)
_DISGUISE = "stanserve0_"
_STAN_WORD = re.compile(r'^\s*#include.*|//.*|"[^"\n]*"|\b([A-Za-z]\w*)', re.M)
_CPP_STRING = re.compile(r'"(?:[^"\\\n]|\\.)*"')
_PRINT = re.compile(r"^(\s*)stan::math::stan_print\(\s*pstream__,", re.M)
_LOCATION = re.compile(r"""^(\s*\{?)" \(in '([^']*)', line (\d+), column .*"(,|\};)$""", re.M)


def translate(confinement: Confinement, model: Model, tick: Callable[[], None]) -> str:
    toolchain = confinement.toolchain
    taken = _TAKEN.union((toolchain.runtime / "macros.txt").read_text().split())
    source = _disguise(model.current_source, taken)
    done = run_stanc(confinement, toolchain.stanc, source, "--print-cpp", tick=tick)
    if done.status != 0:
        raise StanserveError("build_failed", Complaint.read(done).text)

    cpp = _CPP_STRING.sub(lambda text: text[0].replace(_DISGUISE, ""), done.output)
    cpp = cpp.replace("\nusing stan::model::model_base_crtp;", "\nusing ::stanserve::model_base_crtp;", 1)
    cpp = _PRINT.sub(r"\1::stanserve::print(pstream__,", cpp)
    return _LOCATION.sub(lambda found: _location(model, found), cpp)


def _disguise(source: Source, taken: frozenset[str]) -> Source:
    """Give identifiers that C++ cannot take a prefix, which no string in the executable keeps."""

    def rename(text: str) -> str:
        return _STAN_WORD.sub(lambda word: _DISGUISE + word[0] if word[1] in taken else word[0], text)

    includes = {name: rename(text) for name, text in source.includes.items()}
    return Source(program=rename(source.program), includes=includes)


def _location(model: Model, found: re.Match[str]) -> str:
    """Make a run-time error end in the file and line that the user wrote, on one line."""
    file, line = found[2].removeprefix(INCLUDE_FOLDER), int(found[3])
    if model.upgrade:
        origins = model.upgrade.origins
        file, line = origins[line - 1] if origins else ("upgraded_program", line)
    return f"""{found[1]}" (in '{file}', line {line})"{found[4]}"""
