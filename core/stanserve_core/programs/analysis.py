"""Turns source text into a model, or into the error that its author needs to see."""

import re
from dataclasses import dataclass, replace

from stanserve_common.problems import Notice, clip
from stanserve_core.programs.stanc import Complaint, check_includes, run_stanc
from stanserve_core.toolchain.confinement import Confinement, Finished
from stanserve_modelling.programs import origins
from stanserve_modelling.programs.models import Model, Signature, Source, Upgrade

_UPGRADED = Notice(
    code="old_syntax",
    message="The program uses syntax that Stan has removed, so Stan 2.32's canonicaliser rewrote it. "
    "The model's `upgraded_program` is what runs; save it in place of the original.",
)


@dataclass(frozen=True)
class ConfinedStanc:
    confinement: Confinement

    def analyse(self, source: Source) -> Model:
        return analyse(self.confinement, source)

    def syntax_tree(self, source: Source) -> str | None:
        printed = run_stanc(self.confinement, self.confinement.toolchain.stanc, source, "--debug-decorated-ast")
        return printed.output if printed.status == 0 else None


def analyse(confinement: Confinement, source: Source) -> Model:
    check_includes(source)
    toolchain = confinement.toolchain
    current = run_stanc(confinement, toolchain.stanc, source, "--info")
    if current.status == 0:
        return _model(source, current)

    flags = ("--auto-format", "--canonicalize=deprecations,includes")
    legacy = run_stanc(confinement, toolchain.legacy_stanc, source, *flags)
    if legacy.status != 0:
        # The release that speaks the program's dialect gets further, and stops at the real mistake.
        complaints = (Complaint.read(current), Complaint.read(legacy))
        raise max(complaints, key=lambda complaint: _progress(source, complaint)).error()

    upgrade = Upgrade(program=legacy.output, origins=origins.trace(source, legacy.output))
    upgraded = run_stanc(confinement, toolchain.stanc, Source(program=upgrade.program), "--info")
    if upgraded.status != 0:
        raise _as_written(Complaint.read(upgraded), upgrade).error()
    return _model(source, upgraded, upgrade)


def _model(source: Source, info: Finished, upgrade: Upgrade | None = None) -> Model:
    texts = dict.fromkeys(text.strip() for text in re.split(r"^(?=Warning)", info.messages, flags=re.M))
    prefix = "In the upgraded program: " if upgrade else ""
    warnings = [Notice(code="stanc", message=prefix + clip(text, 2000)) for text in texts if text][:50]
    return Model(
        id=source.digest(),
        source=source,
        signature=Signature.model_validate_json(info.output),
        upgrade=upgrade,
        warnings=[_UPGRADED, *warnings] if upgrade else warnings,
    )


def _progress(source: Source, complaint: Complaint) -> tuple[bool, int, int]:
    if complaint.line is None:
        return False, -1, 0
    return complaint.parsed, origins.position(source, complaint.file, complaint.line), complaint.column or 0


def _as_written(complaint: Complaint, upgrade: Upgrade) -> Complaint:
    """Point a complaint about the upgraded program at the line that the user wrote."""
    if complaint.line is None or not upgrade.origins:
        text = f"After the program's old syntax was upgraded:\n{complaint.text}"
        return replace(complaint, text=text, line=None, column=None)
    file, line = upgrade.origins[min(complaint.line, len(upgrade.origins)) - 1]
    explanation = re.split(r"^ +-{20,}$", complaint.text, flags=re.M)[-1].strip()
    text = f"Error in '{file}', line {line}, which Stan's upgrade of old syntax cannot mend:\n{explanation}"
    return replace(complaint, text=text, file=file, line=line, column=0)
