"""The part that each column plays: target, feature, row weight and so on."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, replace
from itertools import product

import numpy as np

from ermcli.arrays import Array
from ermcli.data.options import ColumnOptions, Names
from ermcli.data.read.header import Header, loose
from ermcli.data.schema.design import PLAIN, POLY, Design, column_at, read_design
from ermcli.data.wording import named, quoted
from ermcli.errors import UsageError
from ermcli.expression.formula import SMOOTH, WORDS, Formula

# In every mix of cases, so that a wide table's names need not each be lowered.
_TARGET_NAMES = {
    "".join(letters)
    for word in ("target", "label")
    for letters in product(*zip(word, word.upper(), strict=True))
}


@dataclass(frozen=True)
class Roles:
    """ColumnOptions as positions in one table."""

    target: int
    target_reason: str
    features: Array  # increasing; some may yet be left out for what they hold
    named: frozenset[int]  # asked for, so never left out
    categorical: frozenset[int]
    numeric: frozenset[int]
    weight: int | None
    counts: int | None
    trials: int | None
    offset: int | None
    exposure: int | None
    fold_by: int | None
    order_by: int | None
    _: KW_ONLY
    design: Design | None = None
    spelled: frozenset[int] = frozenset()  # what the formula reads as dates, words or levels

    @property
    def naming_flag(self) -> str:
        return "--formula" if self.design else "--features"


def assign_roles(header: Header, options: ColumnOptions) -> Roles:
    flags = {
        "--sample-weight": options.sample_weight,
        "--counts": options.counts,
        "--trials": options.trials,
        "--offset": options.offset,
        "--exposure": options.exposure,
        options.grouping_flag: options.fold_by,
        "--order-by": options.order_by,
    }
    special = {flag: header.one(name, flag) for flag, name in flags.items() if name is not None}
    ignored = header.many(options.ignore, "--ignore")
    target, reason = _target(header, options, {*special.values(), *ignored, *header.index})
    for flag, position in special.items():
        if position == target:
            raise UsageError(f"{quoted(header.names[target])} cannot be both the target and {flag}.")
    chosen = header.many(options.features, "--features")
    if not chosen and (isinstance(options.features, str) or len(options.features)):
        raise UsageError("--features names no column. Name some, or leave it out.")
    categorical = header.many(options.categorical, "--categorical")
    numeric = frozenset(header.many(options.numeric, "--numeric"))
    if both := sorted(numeric.intersection(categorical)):
        raise UsageError(f"{named(header.at(both))} cannot be both --numeric and --categorical.")
    spelled_out = _spelled_out(options.features)
    if loose(header.names[target]) in spelled_out:
        raise UsageError(
            f"{quoted(header.names[target])} is the target ({reason}), so --features cannot name it. "
            "Leave it out, or choose another with --target."
        )
    is_feature = np.full(len(header.names), not chosen)
    is_feature[chosen] = True
    claimed = [position for flag, position in special.items() if flag != "--order-by"]  # it may be a trend
    reserved = [position for position in claimed if loose(header.names[position]) not in spelled_out]
    if options.cluster is not None and loose(header.names[special["--cluster"]]) in _spelled_out(
        options.categorical
    ):
        reserved = [position for position in reserved if position != special["--cluster"]]
    is_feature[[target, *ignored, *reserved]] = False
    asked_for = frozenset(chosen + categorical)
    features = np.flatnonzero(is_feature)
    roles = Roles(
        target, reason, features, asked_for, frozenset(categorical), numeric, *map(special.get, flags)
    )
    formula = options.parsed_formula
    return _with_formula(roles, formula, header, ignored) if formula else roles


def _spelled_out(names: Names) -> list[str]:
    groups = [names] if isinstance(names, str) else names
    return [loose(name) for group in groups for name in str(group).split(",")]


def _with_formula(roles: Roles, formula: Formula, header: Header, ignored: list[int]) -> Roles:
    """The dot stands for the features so far. The new features are the columns that terms read directly."""

    def positions(names: Iterable[str]) -> frozenset[int]:
        return frozenset(position for position in map(header.find, names) if position is not None)

    refused = dict.fromkeys(header.at(ignored), "is in --ignore. Leave it out of one or the other.")
    refused[header.names[roles.target]] = f"is the target ({roles.target_reason}), so it cannot be a term."
    design = read_design(formula, header, header.at(roles.features), refused)
    texts = (column for each in design.derived.values() for column in each.text_columns)
    return replace(
        roles,
        features=np.array(
            sorted(positions(design.variables(PLAIN, POLY, SMOOTH) - design.derived.keys())), dtype=np.intp
        ),
        named=roles.named | positions(design.asked_for),
        categorical=roles.categorical | positions(design.as_levels),
        design=design,
        spelled=positions([*texts, *design.variables(WORDS)]),
    )


def _target(header: Header, options: ColumnOptions, taken: set[int]) -> tuple[int, str]:
    if (formula := options.parsed_formula) and formula.target:
        target = column_at(header, formula.target.name, formula.target.place)
        if options.target is not None and header.one(options.target, "--target") != target:
            raise UsageError("--target and the left side of --formula name different columns. Give only one.")
        return target, "given by --formula"
    if options.target is not None:
        return header.one(options.target, "--target"), "given by --target"
    names = header.names
    called = list(set(map(names.index, _TARGET_NAMES.intersection(names))) - taken)
    if len(called) == 1:
        return called[0], f"the column called {names[called[0]]}"
    last = next((position for position in reversed(range(len(names))) if position not in taken), None)
    if last is None:
        raise UsageError("No column is left to be the target. Name one with --target.")
    return last, "the last column" if header.index.issuperset(
        range(last + 1, len(names))
    ) else "the last column with no other use"
