import numpy as np
import pandas as pd
import pytest

import ermcli
from ermcli.errors import UsageError
from ermcli.model.shrinkage import strengths
from ermcli.selection import safeguard
from ermcli.solve import costs


def drawn(rows, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.uniform(-2, 2, (rows, 3)), columns=["a", "b b", "c"])
    return frame, np.abs(frame.a) + frame.a * frame["b b"] / 2, random


@pytest.fixture
def unguarded(monkeypatch):
    """The folds would make each fit six times as slow."""
    monkeypatch.setattr(safeguard, "MOST_ROWS", 0)


def test_it_finds_a_curve_and_a_pair_and_its_formula_fits(tmp_path):
    frame, truth, random = drawn(900)
    frame["y"] = truth + random.normal(0, 0.5, len(frame))
    model = ermcli.fit(frame[:600], auto=True)
    assert {"s(a)", "s(a,b b)"} <= set(model.encoding.term_labels)
    model.save(tmp_path / "model.json")
    again = ermcli.fit(frame[:600], formula=model.encoding.formula)
    assert again.names == model.names
    for each in (ermcli.load(tmp_path / "model.json"), again):
        assert np.mean((each.predict(frame[600:]) - truth[600:]) ** 2) < 0.05


@pytest.mark.parametrize("loss", ["logistic", "hinge", "multinomial", "poisson", "quantile"])
def test_it_beats_straight_lines_with_each_kind_of_loss(unguarded, loss):
    frame, truth, random = drawn(700)
    noisy, options = truth + random.normal(0, 0.5, len(frame)), {"loss": loss, "holdout": 0.3}
    frame["y"] = {"multinomial": np.digitize(noisy, [0.6, 1.4]), "quantile": noisy}.get(loss, noisy > 1)
    if loss == "poisson":
        frame["years"] = random.uniform(0.5, 2, len(frame))
        frame["y"] = random.poisson(frame.years * np.exp(truth))
        options["exposure"] = "years"
    model, lines = (ermcli.fit(frame, target="y", auto=auto, **options) for auto in (True, False))
    assert model.certificate.status == "optimal"
    assert model.risks["held_out"] < 0.8 * lines.risks["held_out"]


@pytest.mark.parametrize("shape", [(12, 2), (30, 60), (150, 3)])
def test_on_noise_it_is_the_cross_validated_model(shape):
    random = np.random.default_rng(0)
    data = random.normal(size=shape), random.normal(size=shape[0])
    np.testing.assert_allclose(
        ermcli.fit(data, auto=True).coefficients, ermcli.cv(data).coefficients, atol=1e-9
    )


def test_held_out_rows_play_no_part(unguarded):
    frame, truth, random = drawn(300)
    frame["y"] = truth + random.normal(0, 0.5, len(frame))
    spoilt = frame.copy()
    spoilt.loc[240:, ["a", "y"]] *= -3
    one, other = (ermcli.fit(each, auto=True, holdout=0.2, ordered=True) for each in (frame, spoilt))
    np.testing.assert_array_equal(one.coefficients, other.coefficients)


def test_it_uses_dates_words_and_many_levels(unguarded):
    random, rows = np.random.default_rng(0), 700
    at = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(300, size=rows), "D")
    shop, is_good = random.integers(500, size=rows), random.random(rows) < 0.5
    filler = (" ".join(f"w{word}" for word in random.integers(600, size=4)) for _ in range(rows))
    frame = pd.DataFrame(
        {"at": at, "shop": [f"s{each}" for each in shop], "key": [f"k{i}" for i in range(rows)]}
    )
    frame["body"] = [text + (" good" if good else " bad") for text, good in zip(filler, is_good, strict=True)]
    frame["y"] = (
        2.0 * is_good + (at.day_of_week > 4) + random.normal(size=500)[shop] + random.normal(0, 0.3, rows)
    )
    model = ermcli.fit(frame, auto=True)
    assert {"weekday(at)", "s(shop)", "words(body)"} <= set(model.encoding.term_labels)
    assert "key" not in model.encoding.features


def test_a_monotone_column_stays_monotone(unguarded):
    frame, truth, random = drawn(400)
    model = ermcli.fit(frame.assign(y=truth + random.normal(size=400)), auto=True, increasing="a")
    for other in (-2.0, 2.0):
        steps = np.diff(model.predict(pd.DataFrame({"a": np.linspace(-3, 3, 99), "b b": other, "c": 0.0})))
        assert steps.min() >= -1e-9 and steps.sum() > 0.2


def test_counts_act_as_repeated_rows(unguarded):
    frame, truth, random = drawn(200)
    frame = frame.assign(n=random.integers(1, 3, 200), y=truth + random.normal(size=200))
    repeated = frame.loc[frame.index.repeat(frame.n)].drop(columns="n")
    one, other = ermcli.fit(frame, formula="y ~ s(a)", counts="n"), ermcli.fit(repeated, formula="y ~ s(a)")
    np.testing.assert_allclose(one.predict(frame), other.predict(frame), atol=1e-3)


def test_a_sample_chooses_and_all_rows_are_fitted(unguarded, monkeypatch):
    frame, truth, random = drawn(3000)
    frame["y"] = truth + random.logistic(size=len(frame)) / 2 > 2
    monkeypatch.setattr(strengths, "SAMPLE_ROWS", 800)
    direct = ermcli.fit(frame, auto=True)
    monkeypatch.setattr(costs, "RAMP_GRAM_PRODUCTS", 0)
    by_products = ermcli.fit(frame, auto=True)
    assert direct.rows["used"] == 3000 and "s(a,b b)" in direct.encoding.term_labels
    assert by_products.risks["objective"] == pytest.approx(direct.risks["objective"], rel=1e-9)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("formula", ["y ~ s(a) + s(`b b`) + s(a, `b b`)", "y ~ s(a) + `b b` + c"])
def test_a_lagged_preconditioner_reaches_the_optimum_of_the_matrix(classes, formula, monkeypatch):
    frame, truth, random = drawn(400)
    frame["y"] = pd.qcut(truth + random.logistic(size=400) / 2, classes, labels=list("pqrs")[:classes])
    monkeypatch.setattr(costs, "LAGGED_RAMP_SIZE", np.inf)
    direct = ermcli.fit(frame, formula=formula)
    monkeypatch.setattr(costs, "LAGGED_RAMP_SIZE", 0)
    lagged = ermcli.fit(frame, formula=formula)
    assert lagged.risks["objective"] == pytest.approx(direct.risks["objective"], rel=1e-9)


def test_the_searches_choose_terms_in_each_fold():
    frame, truth, random = drawn(200)
    frame = frame.drop(columns="c").assign(y=truth + random.normal(0, 0.3, 200))
    assert min(entry["risk"] for entry in ermcli.cv(frame, auto=True, folds=2).extras["cv"]) < 0.35
    assert ermcli.compare(frame, auto=True, loss="squared,huber", folds=2).ranking[1].risk < 0.35
    assert ermcli.curve(frame, auto=True, folds=2, sizes=2).points[-1].held_out < 0.35


@pytest.mark.parametrize(
    "call", [lambda d: ermcli.fit(d, auto=True, reg="l1"), lambda d: ermcli.intervals(d, auto=True)]
)
def test_what_does_not_go_with_it_is_refused(call):
    with pytest.raises(UsageError, match="auto"):
        call(drawn(20)[0])


def test_many_useless_pairs_cost_little_where_no_folds_check_them():
    random, rows = np.random.default_rng(0), safeguard.FEW_ROWS + 100
    features = random.normal(size=(2 * rows, 15))
    model = ermcli.fit((features[:rows], features[:rows, 0] + random.normal(size=rows)), auto=True)
    assert np.mean((model.predict(features[rows:]) - features[rows:, 0]) ** 2) < 0.02


def test_a_robust_loss_does_not_take_its_spread_from_its_own_close_fit(diabetes):
    options = {"data": diabetes, "loss": "absolute", "holdout": 0.2}
    model, lines = ermcli.fit(**options, auto=True, lam=1), ermcli.fit(**options)
    assert model.risks["held_out"] < 1.1 * lines.risks["held_out"]


def test_the_formula_never_adds_a_term_only_to_remove_it(unguarded):
    random = np.random.default_rng(0)
    days = random.integers(700, size=300)
    frame = pd.DataFrame({"when": np.datetime64("2023-01-01") + days, "x": random.normal(size=300)})
    frame["y"] = np.exp(frame.x + np.sin(days / 50) + random.normal(0, 0.3, 300))
    formula = ermcli.fit(frame, formula="log(y) ~ .", auto=True).encoding.formula
    assert "s(days(when)" in formula and " days(when)" not in formula


def test_a_few_huge_counts_do_not_bring_in_noise_pairs(unguarded):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.uniform(-2, 2, (6000, 5)), columns=list("abcde"))
    frame["y"] = random.poisson(np.exp(2.5 * np.sin(2 * frame.a) + 0.75 * frame.b**2 + frame.c - 2))
    options = {"data": frame[:2000], "test": frame[2000:], "loss": "poisson"}
    model, additive = ermcli.fit(**options, auto=True), ermcli.fit(**options, formula="y ~ s(a) + s(b) + c")
    assert model.risks["held_out"] < 1.05 * additive.risks["held_out"]


def test_a_few_precise_rows_show_a_winding_curve():
    x = np.linspace(-2, 2, 60)
    frame = pd.DataFrame({"x": x, "y": np.sin(4 * x) + np.random.default_rng(0).normal(0, 0.15, 60)})
    assert np.std(ermcli.fit(frame, auto=True).predict(frame) - np.sin(4 * x)) < 0.15


def test_only_strong_terms_get_finer_knots(unguarded):
    frame, _, random = drawn(1500)
    frame["y"] = np.sin(3 * frame.a) * np.sin(3 * frame.c) + np.sin(5 * frame.a) + random.normal(0, 0.3, 1500)
    widths = {term.label: term.width for term in ermcli.fit(frame, auto=True).encoding.terms}
    assert widths["s(a,c)"] >= 12**2 and widths.get("s(b b)", 1) <= 33


def test_codes_that_a_dot_passes_over_are_added_once():
    rng = np.random.default_rng(0)
    codes = rng.permutation(np.append(np.arange(180), rng.integers(0, 10, 120)))
    frame = pd.DataFrame({"x": rng.normal(size=300), "ticket": [f"T{code}" for code in codes]})
    frame["y"] = frame.x + 3 * (codes < 5) + rng.normal(0, 0.3, 300)
    model = ermcli.fit(frame, formula="y ~ .", auto=True)
    assert [term.label for term in model.encoding.terms if "ticket" in term.label] == ["s(ticket)"]
