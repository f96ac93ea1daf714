"""A fit's average differences, ratios, slopes and means, in each of its draws."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from pydantic import BaseModel

from stanserve_common.formulas.columns import Columns
from stanserve_common.formulas.new_rows import for_reading
from stanserve_common.problems import Notice, StanserveError, clip, invalid_data, invalid_request, listed
from stanserve_common.tables.table import normal_text
from stanserve_modelling.outputs.layout import Floats
from stanserve_modelling.regression.coding.frame import Frame, label_of
from stanserve_modelling.regression.coding.levels import in_order
from stanserve_modelling.regression.coding.variables import Integers
from stanserve_modelling.regression.posterior.effects.changes import Change, Question, changes_for
from stanserve_modelling.regression.posterior.effects.rows import Rows, alike, places_of
from stanserve_modelling.regression.posterior.linear import Posterior
from stanserve_modelling.regression.stored import Stored
from stanserve_modelling.regression.tables import Table, as_columns

__all__ = ["Effect", "Effects", "Plan", "Question", "average_effects", "planned"]

MOST_EFFECTS = 10_000
_MOST_VALUES = 2**25


@dataclass
class Effect:
    label: str
    column: str | None  # None for the mean of the rows as they are.
    draws: Floats  # NaN if the fit cannot tell it.
    is_slope: bool = False  # Whether it is for each unit of its column.
    p_highest: float | None = None


@dataclass
class Effects:
    rows: list[Effect] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)


def average_effects(
    posterior: Posterior,
    fitted: Stored,
    question: Question | None = None,
    table: Table | None = None,
    *,
    seed: int = 0,
    tick: Callable[[], None] = lambda: None,
) -> Effects:
    """By default, return each column's differences or slope over the fit's own rows. `tick` may raise to stop it."""
    plan, stored, notices = planned(fitted, question or Question(), table)
    found = plan.effects(posterior, stored, [seed], tick)
    return Effects(found.rows, notices + found.notices)


def planned(
    fitted: Stored,
    question: Question,
    table: Table | None,
    *,
    drop_missing: bool = False,
    on_size: Callable[[int], None] = lambda _: None,
) -> tuple["Plan", Stored, list[Notice]]:
    """Do all that needs no draws. What is returned as stored holds the rows to average over."""
    stored = fitted.for_new_rows(has_groups=question.groups != "none")
    stored.is_per_trial, stored.has_own_table = True, table is not None
    own = fitted.code(on_size=on_size)
    own.variables.notices.clear()
    plan = Plan(question=question, changes=changes_for(question, stored.formula, own.variables))
    if table is None:
        for name in [*question.by, *filter(None, [question.weights])]:
            if normal_text(name) not in own.frame.columns:
                raise invalid_request(
                    f"A fit keeps only its formula's columns, and {clip(name)} is not one. Send a `table` that has it."
                )
        table = Columns(fitted.kept_table(), own.frame.rows.tolist())
        counts = (own.outcome.trials > 0) * (
            1 if own.outcome.weights is None or question.weights else own.outcome.weights
        )
        plan.counts = None if (counts == 1).all() else counts.astype(float).tolist()
    frame = plan.frame(stored, table, drop_missing=drop_missing)
    is_counted = plan.weights(frame) > 0
    coded = stored.code_rows(frame.chosen(is_counted), on_size)
    stored.keep(frame)
    stored.table = stored.table or {"": [None] * len(frame)}  # With no predictors, any column gives the rows.
    categories = len(coded.outcome.levels) if coded.shape.family.domain.categories else 0
    plan.categories = coded.outcome.levels[:categories]
    plan.parts(stored, frame, is_counted)  # To refuse too many.
    return plan, stored, list((own.variables.notices | coded.variables.notices).values())


class Plan(BaseModel):
    question: Question
    changes: list[Change]
    counts: list[float] | None = None  # How often each of the fit's own rows counts.
    categories: list[str] = []

    def frame(self, stored: Stored, table: Table, *, drop_missing: bool) -> Frame:
        formula = for_reading(stored.formula, "effects", self.question.model_dump())
        columns = as_columns(table, formula, needs_outcome=False)
        needed = [*formula.columns(with_outcome=False), *stored.table_coding.columns_of_rows(columns.cells)]
        return stored.table_coding.frame_of(columns, formula, list(dict.fromkeys(needed)), drop_missing=drop_missing)

    def weights(self, frame: Frame) -> Floats:
        weights = np.ones(len(frame)) if self.counts is None else np.array(self.counts)
        if name := self.question.weights:
            given = frame.numbers(normal_text(name))
            frame.require(given >= 0, f"the weight {name}", given, "0 or more")
            weights = weights * given
        if not weights.any():
            raise invalid_data("Every weight is 0, so there is nothing to average.")
        return np.asarray(weights / weights.max())

    def parts(self, stored: Stored, frame: Frame, chosen: np.typing.NDArray[np.bool_]) -> tuple[Integers, list[str]]:
        """Return each chosen row's combination of the `by` columns, and what each adds to a label."""
        columns = {name: frame.columns[name][chosen] for name in map(normal_text, self.question.by)}
        firsts, part = alike(map(places_of, columns.values()), int(chosen.sum()))
        self.require_few(len(firsts), 1)
        labels = {name: list(map(label_of, cells[firsts].tolist())) for name, cells in columns.items()}
        ranks = []
        for name, own in labels.items():
            order = dict.fromkeys([*stored.coding.levels.get(name, ()), *in_order(own)])
            ranks.append(list(map({label: rank for rank, label in enumerate(order)}.__getitem__, own)))
        ranked = np.lexsort(ranks[::-1]) if ranks else np.arange(1)
        texts = (", ".join(f"{name}[{own[place]}]" for name, own in labels.items()) for place in ranked)
        return np.argsort(ranked)[part], [text and f" | {text}" for text in texts]

    def require_few(self, parts: int, draws: int) -> None:
        each = sum(max(1, len(change.levels) - (self.question.kind != "mean")) for change in self.changes)
        count = parts * max(1, each) * max(1, len(self.categories))
        if count > (most := min(MOST_EFFECTS, _MOST_VALUES // draws)):
            detail = f"That makes {count:,} effects, but the limit is {most:,}."
            raise StanserveError("too_large", f"{detail} Give options.of and options.by fewer columns or levels.")

    def effects(self, posterior: Posterior, stored: Stored, seed: Sequence[int], tick: Callable[[], None]) -> Effects:
        frame = self.frame(stored, stored.table, drop_missing=True)
        is_counted = (weights := self.weights(frame)) > 0
        part, endings = self.parts(stored, frame, is_counted)
        self.require_few(len(endings), posterior.count)
        every = np.zeros(len(frame), dtype=np.int64)
        every[is_counted] = part
        shares = weights / np.bincount(every, weights)[every]
        rows = Rows(posterior, stored, seed, tick, frame, shares, every, len(endings)).chosen(is_counted).merged()
        return _Comparing(self, rows, endings).effects()


@dataclass
class _Comparing:
    plan: Plan
    rows: Rows
    endings: list[str]  # Of the labels of each part.
    faults: list[StanserveError] = field(default_factory=list)
    found: Effects = field(default_factory=Effects)

    @np.errstate(all="ignore")
    def effects(self) -> Effects:
        for change in self.plan.changes:
            if self.plan.question.kind == "mean":
                names, means = zip(*self._means(change), strict=True)
                self._add(change, names, np.array(means), _p_highest(np.array(means), axis=0))
            else:
                for name, values in self._comparisons(change):
                    self._add(change, [name], values[None])
        if not self.plan.changes:
            mean = self.rows.mean()[None]
            self._add(None, ["mean"], mean, _p_highest(mean, axis=2) if self.plan.question.by else None)
        unknown = [each.label for each in self.found.rows if np.isnan(each.draws).any()]
        if self.faults and len(unknown) == len(self.found.rows):
            raise self.faults[0]
        if unknown:
            reason = self.faults[0] if self.faults else "The expected outcome is not defined in some draws."
            self._warn("not_estimable", f"The fit cannot tell {listed(unknown)}. {reason}")
        return self.found

    def _means(self, change: Change) -> Iterator[tuple[str, Floats]]:
        rows = self.rows.merged(ignoring=change.column)
        for label, cell in change.levels.items():
            name = f"{change.column}[{label}]"
            yield name, self._tried(rows, functools.partial(Rows.mean_at, column=change.column, cell=cell), name)

    def _comparisons(self, change: Change) -> Iterator[tuple[str, Floats]]:
        name, is_ratio = change.column, self.plan.question.kind == "ratio"
        if change.levels:
            means = self._means(change)
            first, baseline = next(means)
            for label, mean in means:
                if is_ratio:
                    yield f"{label} / {first}", self._ratio(name, mean, baseline)
                else:
                    yield f"{label} - {first}", mean - baseline
        elif is_ratio:
            higher = self._tried(self.rows, lambda rows: rows.mean_one_higher(name), f"{name} one higher")
            yield name, self._ratio(name, higher, self._mean)
        else:
            yield name, self._tried(self.rows, lambda rows: rows.slope(change), f"{name} moved a little for its slope")

    @functools.cached_property
    def _mean(self) -> Floats:
        return self.rows.mean()

    def _ratio(self, column: str, above: Floats, below: Floats) -> Floats:
        if (above < 0).any() or (below < 0).any():
            self._warn("negative_mean", f"A ratio for {clip(column)} means little, since its means can be below 0.")
        return above / below

    def _tried(self, rows: Rows, work: Callable[[Rows], Floats], changed: str) -> Floats:
        """A changed row may be one that the fit cannot predict, as in an empty cell. Its part is then NaN."""
        try:
            return work(rows)
        except StanserveError as error:
            if error.problem.code != "invalid_data":
                raise
            self.faults.append(invalid_data(f"With {clip(changed, 200)}: {error}"))
        if rows.parts == 1:
            return np.full((max(1, len(self.plan.categories)), 1, rows.posterior.count), np.nan)
        return np.concatenate([self._tried(rows.only(part), work, changed) for part in range(rows.parts)], axis=1)

    def _add(self, change: Change | None, names: Sequence[str], values: Floats, highest: Floats | None = None) -> None:
        """`values` is [name, category, part, draw]."""
        starts = [f"{category}~" for category in self.plan.categories] or [""]
        for part, category, name in np.ndindex(len(self.endings), len(starts), len(names)):
            effect = Effect(
                starts[category] + names[name] + self.endings[part],
                change.column if change else None,
                values[name, category, part],
                is_slope=bool(change and not change.levels),
            )
            if highest is not None and not np.isnan(chance := highest[name, category, part]):
                effect.p_highest = float(chance)
            self.found.rows.append(effect)

    def _warn(self, code: str, message: str) -> None:
        if (notice := Notice(code=code, message=message)) not in self.found.notices:
            self.found.notices.append(notice)


def _p_highest(means: Floats, axis: int) -> Floats:
    """Those that tie share a draw."""
    is_highest = means >= means.max(axis, keepdims=True) - 1e-13 * np.abs(means).max(axis, keepdims=True)
    return np.asarray((is_highest / is_highest.sum(axis, keepdims=True)).mean(axis=-1))
