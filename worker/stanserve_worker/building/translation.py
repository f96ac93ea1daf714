"""Translates a model to the C++ that is compiled against sampler/model/prelude.hpp."""

import re
from collections.abc import Callable, Collection, Mapping

from stanserve_common.includes import DIRECTIVE_COMMENT_OR_STRING
from stanserve_common.problems import StanserveError
from stanserve_core.programs.stanc import INCLUDE_FOLDER, Complaint, run_stanc
from stanserve_core.toolchain.confinement import Confinement
from stanserve_modelling.programs.models import Model, Source

# Legal in Stan, but taken in the generated class. So is the name of any C macro.
_TAKEN = frozenset(
    """Eigen RNG T_ USING_R VecI VecR VecVar boost constrained_param_names get_constrained_sizedtypes get_dims
    get_param_names get_unconstrained_sizedtypes log_prob log_prob_impl model_base_crtp
    compiled_model model_compile_info model_name size_t stan stanserve std transform_inits transform_inits_impl
    unconstrain_array unconstrain_array_impl unconstrained_param_names write_array write_array_impl""".split()
)
_DEFINITIONS = {
    "gradient": ["STANSERVE_DENSITY({0}, var)"],
    "values": ["STANSERVE_DENSITY({0}, double)", "STANSERVE_OUTPUTS({0})"],
}
_DISGUISE = "stanserve0_"
_STAN_WORD = re.compile(DIRECTIVE_COMMENT_OR_STRING.pattern + r"|\b(?P<word>[A-Za-z]\w*)", re.S | re.X)
_CPP_STRING = re.compile(r'"(?:[^"\\\n]|\\.)*"')
_PRINT = re.compile(r"^(\s*)stan::math::stan_print\(\s*pstream__,", re.M)
# Methods that are not worth the time that optimising for speed takes.
_COLD = re.compile(r"^  (?=(?:unconstrain_array_impl|transform_inits_impl|get_dims|\w+_param_names)\()", re.M)
_LOCATION = re.compile(r"""^(\s*\{?)" \(in '([^']*)', line (\d+), column .*"(,|\};)$""", re.M)
# The calls that go to sampler/model/likelihoods.hpp, with `a + x * b` as their predictor, or
# `offsets + csr_matrix_times_vector(...)` as their intercept.
_LIKELIHOOD = re.compile(
    r"stan::math::(?=(?:normal_id_glm|(?:bernoulli_logit|binomial_logit|poisson_log|neg_binomial_2_log)(?:_glm)?)"
    r"_lp[dm]f<)"
)
_PRODUCT = r"stan::math::multiply\(\s*\w+,\s*\w+\)"
_DENSE_PREDICTOR = re.compile(
    r"(?:::stanserve::quick::binomial_logit_lpmf<\s*\w+>\(\s*\w+,|"
    r"(?:stan::math::normal_lpdf|::stanserve::quick::(?!binomial|\w+_glm_)\w+)<\s*\w+>\()\s*\w+,\s*"
    rf"(?:{_PRODUCT}|stan::math::add\(\s*(?:\w+,\s*{_PRODUCT}|{_PRODUCT},\s*\w+)\))"
)
_SPARSE_INTERCEPT = re.compile(
    r"(::quick::(?:binomial_logit_glm_lpmf<\s*\w+>\(\s*\w+,|(?!binomial)\w+_glm_lp[dm]f<\s*\w+>\()\s*\w+,\s*\w+,\s*)"
    r"stan::math::(add\(\s*\w+,\s*)stan::math::(?=csr_matrix_times_vector\()"
)
# Functions that every model calls, and that are in the driver, so that no build has to compile them.
_COMPILED_ONCE = re.compile(r"stan::(?:lang::(?=rethrow_located\()|services::util::(?=create_rng\())")
_BASE_CLASS = re.compile(r"^using stan::model::model_base_crtp;", re.M)
_PROFILES = re.compile(r"^(?=stan::math::profile_map profiles__;)", re.M)


def translate(
    confinement: Confinement, model: Model, macros: Collection[str], tick: Callable[[], None]
) -> dict[str, str]:
    """Return the source of each unit that is compiled apart."""
    source = _disguise(model.current_source, _TAKEN.union(macros))
    done = run_stanc(confinement, confinement.toolchain.stanc, source, "--print-cpp", tick=tick)
    if done.status != 0:
        raise StanserveError("build_failed", Complaint.read(done).text)

    cpp = _CPP_STRING.sub(lambda text: text[0].replace(_DISGUISE, ""), done.output)
    # A program may have no print, or no statement that can fail. `header_source` checks that these two still match.
    cpp = _PRINT.sub(r"\1::stanserve::print(pstream__,", cpp)
    cpp = _with_own_functions(cpp)
    cpp = _LOCATION.sub(lambda found: _location(model, found), cpp)
    definition, entry = _rebased(_rewritten(_COLD, "  __attribute__((minsize)) ", cpp))
    ends = {unit: " ".join(parts).format("program___namespace::program__") for unit, parts in _DEFINITIONS.items()}
    bodies = {"gradient": definition, "values": definition + entry}
    return {unit: f"{bodies[unit]}\nnamespace stanserve {{ {end} }}\n" for unit, end in ends.items()}


def header_source(programs: Mapping[str, str]) -> str:
    """Return what is precompiled, given stanc's C++ for some programs by name, of which the first is common.stan."""
    for pattern in (_PRINT, _LOCATION):
        _rewritten(pattern, "", next(iter(programs.values())))
    source = '#include "model/prelude.hpp"\n'
    for name, cpp in programs.items():
        uses = " ".join(f"inline {part}" for parts in _DEFINITIONS.values() for part in parts)
        source += f"{_rebased(_with_own_functions(cpp))[0]}\n"
        source += f"namespace stanserve::{name} {{ {uses.format(f'{name}_namespace::{name}')} }}\n"
    return source


def _with_own_functions(cpp: str) -> str:
    quick = "::stanserve::quick::"

    def routed(code: str) -> str:
        code = _SPARSE_INTERCEPT.sub(rf"\1{quick}\2{quick}", _LIKELIHOOD.sub(quick, code))
        code = _DENSE_PREDICTOR.sub(lambda call: call[0].replace("stan::math::", quick), code)
        return _COMPILED_ONCE.sub("::stanserve::", code)

    # A program may print these very words, so its strings are left alone.
    pieces = re.split(f"({_CPP_STRING.pattern})", cpp)
    pieces[::2] = map(routed, pieces[::2])
    return "".join(pieces)


def _rewritten(pattern: re.Pattern[str], replacement: str, cpp: str) -> str:
    """Replace what the pattern matches. If that is nothing, stanc has changed, and the build must not go on."""
    changed, count = pattern.subn(replacement, cpp)
    if count == 0:
        raise StanserveError("build_failed", f"stanc's C++ is not as expected: nothing matches {pattern.pattern}")
    return changed


def _rebased(cpp: str) -> tuple[str, str]:
    """Return the model's class on our own base, fit to appear in several units, and the functions that make one."""
    cpp = _rewritten(_PROFILES, "inline ", _rewritten(_BASE_CLASS, "using ::stanserve::model_base_crtp;", cpp))
    end = cpp.rindex("\nusing stan_model =")
    return cpp[:end], cpp[end:]


def _disguise(source: Source, taken: frozenset[str]) -> Source:
    """Give identifiers that C++ cannot take a prefix, which no string in the executable keeps."""

    def rename(text: str) -> str:
        return _STAN_WORD.sub(lambda word: _DISGUISE + word[0] if word["word"] in taken else word[0], text)

    includes = {name: rename(text) for name, text in source.includes.items()}
    return Source(program=rename(source.program), includes=includes)


def _location(model: Model, found: re.Match[str]) -> str:
    """Make a run-time error end in the file and line that the user wrote, on one line."""
    file, line = found[2].removeprefix(INCLUDE_FOLDER), int(found[3])
    if model.upgrade:
        origins = model.upgrade.origins
        file, line = origins[line - 1] if origins else ("upgraded_program", line)
    return f"""{found[1]}" (in '{file}', line {line})"{found[4]}"""
