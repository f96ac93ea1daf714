"""Says why a chain failed, in the user's terms."""

import re
import signal
from collections.abc import Sequence

from stanserve_common.problems import Code, Notice, StanserveError, clip
from stanserve_core.settings import MIB, Settings
from stanserve_core.store import artifacts
from stanserve_modelling.programs.models import MAIN_FILE
from stanserve_worker.chains.events import Failed

# Exit codes of sampler/model/program.hpp.
_DATA_REFUSED = 65
_OUT_OF_MEMORY = 66
# The last words of sampler/io/slabs.hpp, before the reason.
_NOT_WRITTEN = "Writing the output: "

_PLACE = re.compile(r" \(in '([^']*)', line (\d+)\)")
_NOISE = re.compile(
    r"Exception: |\b\w+_free: |program___namespace::\w+: | \(found before start of program\)| \[origin: .*\]$"
)
_SIZES = re.compile(r"mismatch in .*variable name=([\w.]+);.*dims declared=\((.*?)\); dims found=\((.*?)\)")
_NEGATIVE = re.compile(r"Found negative dim.*variable=(\w+); dimension size expression=(.*); expression value=(\S+)")
_SUBJECT = re.compile(r"(\w+)(?:\[[^ ]*(?:, \S+)*\])* is ")
_STARTING = ("Rejecting initial value", "Unrecoverable error evaluating", "Initialization failed")
_REASONS = ("Exception:", "Log probability evaluates to", "Gradient evaluated at", "mismatch in")
_IMPROPER = (
    "the posterior seems to be improper: the density does not fall away in some direction. Give every parameter a "
    "proper prior or two bounds. If a parameter is truly uncertain by ten million or more, declare it with a "
    "`multiplier` of that size."
)
_NO_STEP_SIZE = (
    "no step is small enough to follow the density, which is either not continuous there or improper (rising without "
    "bound). Look for branches and rounding that depend on parameters, declare every bound that the model relies on, "
    "or try other `inits`."
)
FEWER_VALUES = "Ask for fewer draws (raise `thin`), or move large variables that you do not need into local blocks."


def plain(message: str) -> str:
    """Return one of Stan's messages, without C++ names, ending in the line of the program."""
    text = _NOISE.sub("", _PLACE.sub("", message)).strip()
    if sizes := _SIZES.search(text):
        declared, found = (size.replace(",", " by ") or "1" for size in (sizes[2], sizes[3]))
        text = f"{sizes[1]} has size {found}, but the model declares size {declared}"
    elif negative := _NEGATIVE.search(text):
        text = f"{negative[2]} is {negative[3]}, but it is a size of {negative[1]}, so cannot be negative"
    text = clip(re.sub(r"(?<=\d)\.000000\b", "", text).rstrip(". "), 1000)
    place = _PLACE.search(message)
    where = "" if not place else f" (line {place[2]})" if place[1] == MAIN_FILE else f" ({place[1]}, line {place[2]})"
    return f"{text}{where}."


def output_limit(settings: Settings) -> StanserveError:
    return StanserveError("output_limit", f"The job wrote more than {settings.max_output / MIB:g} MiB. {FEWER_VALUES}")


def generation_failed(count: int, first_reason: str) -> Notice:
    message = f"Generated quantities failed in {count} draws, which hold NaN for them. The first: {plain(first_reason)}"
    return Notice(code="generated_quantities_failed", message=message)


def explain_event(chain: int, event: Failed, settings: Settings) -> StanserveError:
    """Explain a failure that the driver has reported."""
    if event.cause == "initialization":
        messages = [line for line in event.message.split("\n") if line and not line.startswith("\x1e")]
        return explain(chain, 1, messages, False, settings)
    if event.cause == "metric":
        detail = f"inv_metric has the wrong size: the model has {clip(event.message)} unconstrained parameters."
        return StanserveError("invalid_data", detail)
    if event.cause == "hierarchy":
        detail = "The `hierarchy` of inv_metric does not suit this model. Give it as a fit of the model exported it."
        return StanserveError("invalid_data", detail)
    meaning = _IMPROPER if event.cause == "improper" else _NO_STEP_SIZE
    return StanserveError("sampler_failed", f"Chain {chain} stopped, because {meaning}")


def explain(chain: int, status: int, messages: Sequence[str], started: bool, settings: Settings) -> StanserveError:
    """Explain a process's end from its exit status and Stan's last messages."""
    last = messages[-1] if messages else ""
    reason = next((line for line in reversed(messages) if line.lstrip().startswith(_REASONS)), last)

    if status == -signal.SIGXFSZ:
        return output_limit(settings)
    if last.startswith(_NOT_WRITTEN) and artifacts.is_disk_full(OSError(last)):
        return artifacts.disk_full()
    if status == _OUT_OF_MEMORY or last.endswith(("[origin: bad_alloc]", "std::bad_alloc")):
        return StanserveError(
            "out_of_memory",
            f"Chain {chain} needed more than its {settings.chain_memory / MIB:.0f} MiB of memory. "
            "Check the sizes that the program declares, or ask the operator for a higher limit.",
        )
    if status < 0:
        return StanserveError(
            "sampler_failed",
            f"Chain {chain} crashed with {signal.strsignal(-status)!r}. The usual causes are a function "
            "that calls itself without end, and integer division by zero.",
        )
    if status == _DATA_REFUSED:
        subject = _SUBJECT.match(plain(reason)) or _SIZES.search(reason)
        return _located("invalid_data", "The data does not fit the model: ", reason, subject and subject[1])
    if not started and "stage=parameter initialization" in reason:
        return _located("invalid_data", f"The parameter values for chain {chain} do not fit the model: ", reason)
    if not started and "_free: " in reason and not any(line.startswith(_STARTING) for line in messages):
        return _located("invalid_data", "A parameter's value breaks its constraint: ", reason)
    if not started and any(line.startswith(_STARTING) for line in messages):
        advice = " Give `inits` at which the density is positive, or check the parameters' bounds."
        return _located("initialization_failed", f"Chain {chain} could not start: ", reason, advice=advice)
    return _located("sampler_failed", f"Chain {chain} stopped: ", last or f"exit code {status}")


def _located(code: Code, lead: str, reason: str, variable: str | None = None, advice: str = "") -> StanserveError:
    place = _PLACE.search(reason)
    file, line = (place[1], int(place[2])) if place else (MAIN_FILE, None)
    detail = lead + plain(reason) + advice
    return StanserveError(code, detail, variable=variable, line=line, file=None if file == MAIN_FILE else file)
