"""A model's tables: its objective, weights, risks and certificate."""

import math
import re

import numpy as np

from ermcli.data.wording import counted, listed
from ermcli.model.record import Record
from ermcli.objective.component import Component
from ermcli.objective.penalties import NoPenalty
from ermcli.report.table import Column, Table, facts, faint
from ermcli.report.text import rounded

INTERCEPT = "(intercept)"
WEIGHTS_ON_SCREEN = 40
_SYMBOLS = {"power": "q", "delta": "δ", "tau": "τ", "epsilon": "ε", "alpha": "α"}


def summary(model: Record, brief: bool = False) -> str:
    """`brief` keeps only the largest of many weights, for a terminal."""
    pieces = [facts(objective_facts(model)), _weights_text(model, brief), _risks_for_reading(model).text()]
    return "\n\n".join([*pieces, facts(_certificate_facts(model))])


def weights_table(model: Record) -> Table:
    values = model.estimates
    columns = [Column("name", [INTERCEPT, *model.names])]
    titles = (model.classes or []) if model.scores_each_class else ["weight"]
    by_title = list(zip(titles, values.reshape(len(values), -1).T, strict=True))
    columns += [Column(title, column.tolist()) for title, column in by_title]
    if ratio := model.objective.loss.ratio_name:
        with np.errstate(over="ignore"):
            for title, column in by_title:
                heading = f"{ratio} {title}" if model.scores_each_class else ratio
                columns.append(Column(heading, np.exp(column).tolist()))
    for at, title in enumerate(titles):
        suffix = f" {title}" if model.scores_each_class else ""
        columns += [Column(key + suffix, cells) for key, cells in _interval_cells(model, at).items()]
    return Table(columns)


def _interval_cells(model: Record, position: int) -> dict[str, list]:
    """For the class at this position, or for the only column of weights."""
    columns = model.intervals.columns if model.intervals else {}
    own = {key: values.reshape(len(values), -1)[:, position].tolist() for key, values in columns.items()}
    return {key: [None if math.isnan(value) else value for value in values] for key, values in own.items()}


def _intervals_for_reading(model: Record, position: int) -> list[Column]:
    if not (cells := _interval_cells(model, position)):
        return []
    ends = zip(cells["low"], cells["high"], strict=True)
    texts = ["" if low is None or high is None else interval_text(low, high) for low, high in ends]
    columns = [Column("se", cells["se"], 3), Column("95% interval", texts)]
    if "nonzero" in cells:
        columns.append(Column("non-zero", [f"{share or 0:4.0%}" for share in cells["nonzero"]]))
    return columns


def risks_table(model: Record) -> Table:
    return Table([Column("risk", list(model.risks)), Column("value", list(model.risks.values()))])


def interval_text(low: float, high: float) -> str:
    return f"{rounded(low, 4)} to {rounded(high, 4)}"


def written_out(component: Component) -> str:
    """The formula, with its parameters' values in place of their symbols."""
    formula = component.formula
    for name, value in component.settings.items():
        formula = re.sub(
            rf"\b{_SYMBOLS.get(name, name)}\b", "∞" if value == np.inf else rounded(value), formula
        )
    return formula.removesuffix("^1")


def objective_facts(model: Record, strength: str = "") -> list[tuple[str, str]]:
    """`strength` is written in place of the model's own λ."""
    objective, encoding = model.objective, model.encoding
    loss, penalty = objective.loss, objective.penalty
    is_penalised = not isinstance(penalty, NoPenalty)
    rows = [f"{model.rows['used']:,} used"]
    rows += [
        f"{model.rows[key]:,} {key.replace('_', ' ')}"
        for key in ("dropped", "held_out")
        if model.rows.get(key)
    ]
    rows += [f"weighted by {encoding.sample_weight}"] if encoding.sample_weight else []
    rows += ["classes balanced"] if objective.class_weights else []
    mean = "weighted mean loss" if encoding.sample_weight or objective.class_weights else None
    goal = mean or f"(1/{model.rows['used']}) Σ loss"
    goal += f" + {strength or rounded(objective.lam)} · r(w)" if is_penalised else ""
    goal += ", for each class against the rest" if model.scores_each_class and loss.kind == "margin" else ""
    pairs = [("Target", _target_text(model)), ("Rows", ", ".join(rows)), ("Minimise", goal)]
    pairs.append(("Loss", f"{loss.name}: {written_out(loss)}, with {_symbols_text(model)}"))
    if not is_penalised:
        pairs.append(("Penalty", penalty.name))
    else:
        shares = ["on standardised weights"] if objective.standardize else []
        shares += [f"{name} × {rounded(factor)}" for name, factor in objective.penalty_factors.items()]
        shares += [f"group ({', '.join(group)})" for group in objective.groups]
        pairs.append(("Penalty", ", ".join([f"{penalty.name}: r(w) = {written_out(penalty)}", *shares])))
    return pairs + ([("Subject to", "; ".join(limits))] if (limits := _constraints(model)) else [])


def _target_text(model: Record) -> str:
    text, classes = f"{model.target} ({model.encoding.target_reason})", model.classes or []
    if len(classes) == 2:
        return f"{text}: y = +1 for {classes[1]}, −1 for {classes[0]}"
    return f"{text}: {len(classes):,} classes, {listed(classes)}" if classes else text


def _symbols_text(model: Record) -> str:
    encoding, formula = model.encoding, model.objective.loss.formula
    terms = [
        "wᵀx",
        "b" * model.objective.intercept,
        encoding.offset,
        encoding.exposure and f"log {encoding.exposure}",
    ]
    meanings = [text for text in ("m = y·h", "e = h − y") if re.search(rf"\b{text[0]}(\b|²)", formula)]
    return " and ".join([*meanings, "h = " + " + ".join(filter(None, terms))])


def _constraints(model: Record) -> list[str]:
    objective = model.objective
    signs = [(objective.nonneg, ">="), (objective.nonpos, "<=")]
    return [*(f"{listed(names)} {relation} 0" for names, relation in signs if names), *objective.constraints]


def _weights_for_reading(model: Record) -> list[Table]:
    names, *columns = weights_table(model).columns
    if not model.scores_each_class:
        weight, *ratio = columns[: 2 if model.objective.loss.ratio_name else 1]
        shown = [names, weight, *_intervals_for_reading(model, 0), *ratio]
        return [Table(shown, [None, *model.effects.tolist()], "weight × SD")]
    weights = columns[: len(model.bias)]
    if model.intervals:
        return [Table([names, own, *_intervals_for_reading(model, at)]) for at, own in enumerate(weights)]
    # The ratios would double a table that is already wide.
    return [Table([names, *(weights if len(weights) > 3 else columns)])]


def _weights_text(model: Record, brief: bool) -> str:
    count = len(model.names)
    in_use = np.flatnonzero(model.coefficients[model.encoding.order].reshape(count, -1).any(axis=1))
    zeros = count - len(in_use)
    footer = f"{zeros:,} of {counted(count, 'weight')} at exactly 0." if zeros else ""
    if brief and count > WEIGHTS_ON_SCREEN:
        sizes = np.abs(model.effects).reshape(count, -1).max(axis=1)[in_use]
        shown = np.sort(in_use[np.argsort(-sizes, kind="stable")[:WEIGHTS_ON_SCREEN]])
        kinds = {"of smaller effect": len(in_use) - len(shown), "at exactly 0": zeros}
        hidden = " and ".join(f"{number:,} {kind}" for kind, number in kinds.items() if number)
        footer = f"… and {hidden}. A pipe or --format csv shows them all."
    else:
        shown = np.arange(count)
    lines = [*([0] if model.objective.intercept else []), *(shown + 1).tolist()]
    text = "\n\n".join(table.rows(lines).text() for table in _weights_for_reading(model))
    return f"{text}\n{faint(footer)}" if footer else text


def _risks_for_reading(model: Record) -> Table:
    risks = model.risks
    # A label, then the keys of its training and held-out values.
    lines = [
        ("empirical", "empirical", "held_out"),
        ("penalty", "penalty", ""),
        ("objective", "objective", ""),
    ]
    if model.objective.lam and not model.objective.loss.convex:
        lines[0] = ("empirical (m < 1 is wrong)", "empirical", "")
    lines += [("intercept only", "intercept_only", ""), ("error rate", "error_rate", "held_out_error_rate")]
    labels, training, held_out = zip(*(line for line in lines if line[1] in risks), strict=True)
    columns = [Column("risk", labels), Column("training", [risks[key] for key in training])]
    if "held_out" in risks:
        ends = [(risks.get(f"{key}_low"), risks.get(f"{key}_high")) for key in held_out]
        intervals = ["" if low is None or high is None else interval_text(low, high) for low, high in ends]
        columns += [
            Column("held out", [risks.get(key) for key in held_out]),
            Column("95% interval", intervals),
        ]
    return Table(columns)


def _certificate_facts(model: Record) -> list[tuple[str, str]]:
    proof = model.certificate
    if proof.lower_bound is None:
        claim = f"relative gap {proof.gap:.2g}"
    else:
        claim = f"no weights have an objective below {rounded(proof.lower_bound)}"
    pairs = [("Binding", "; ".join(model.binding) or "no constraint")] if _constraints(model) else []
    if intervals := model.intervals:
        source = (
            f"percentiles of {intervals.resamples:,} resamples" if intervals.resamples else "HC1, Student's t"
        )
        pairs.append(("Intervals", f"{intervals.method}: {source}"))
    return [*pairs, ("Certificate", f"{proof.status}: {claim} ({proof.solver})")]
