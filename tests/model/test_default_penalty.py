"""With no --reg: the penalty for separation and crowded tables, against independent oracles."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.optimize import linprog
from scipy.special import expit
from sklearn.linear_model import Ridge

import ermcli
from ermcli.errors import SeparationError
from ermcli.model import separating
from ermcli.model.trainer import Trainer
from ermcli.solve import conditioned


def penalised(model):
    assert model.objective.penalty.name == "l2" and model.objective.penalty_factors["*"] == 0
    return {name: factor for name, factor in model.objective.penalty_factors.items() if factor}


def separates(features, signs):
    margins = np.column_stack([features, np.ones(len(signs))]) * signs[:, None]
    return -linprog(-margins.sum(axis=0), -margins, np.zeros(len(signs)), bounds=(-1, 1)).fun > 1e-6


def towns(rows=200):
    random = np.random.default_rng(0)
    rate = random.normal(0, 0.01, rows)
    frame = pd.DataFrame({"rate": rate, "town": random.choice(["a", "a", "b", "c"], rows)})
    frame["y"] = (random.random(rows) < expit(150 * rate)).astype(int)
    frame.loc[:1, ["town", "y"]] = "isle", 0
    return frame


def wide(rows, width):
    random = np.random.default_rng(0)
    features = random.normal(size=(rows, width)) * 10.0 ** random.integers(-3, 4, width)
    return features, features[:, 0] / features[:, 0].std() + random.normal(size=rows)


@pytest.mark.parametrize("loss", ["logistic", "exponential", "poisson"])
def test_a_rare_level_leaves_the_other_weights_alone(loss):
    frame = towns()
    model, without = ermcli.fit(frame, loss=loss), ermcli.fit(frame[2:], loss=loss, reg="none")
    assert penalised(model) == {"town=isle": 1.0}
    assert list(model.weights) == ["rate", "town=b", "town=c", "town=isle"]
    assert model.weights["rate"] == pytest.approx(without.weights["rate"], rel=0.05)
    assert any("'town=isle' only" in note for note in model.notes)


@pytest.mark.parametrize("loss", ["multinomial", "logistic"])
def test_a_level_that_lacks_one_of_three_classes(loss):
    frame = towns().assign(y=np.resize([*"uvw"], 200))
    assert penalised(ermcli.fit(frame, loss=loss)) == {"town=isle": 1.0}


def test_sparse_columns_that_separate_one_of_three_classes_are_named_without_a_fit(monkeypatch):
    monkeypatch.delattr(conditioned, "optimum")
    lacks_a_class, has_all, has_both_signs, opposes = [1, 1, 0], [1, 1, 1], [1, -1, 0], [1, -1, -1]
    rows = np.column_stack([lacks_a_class, has_all, has_both_signs, opposes])
    with pytest.raises(SeparationError) as caught:
        ermcli.fit(sparse.csr_array(np.vstack([rows, 0 * rows])), [*"uvwuvw"], reg="none")
    assert caught.value.columns == ["x1", "x3", "x4"]


def test_a_sign_can_stop_a_level_from_separating():
    assert ermcli.fit(towns(), nonneg="town").weights["town=isle"] == 0
    assert set(penalised(ermcli.fit(towns(), nonneg="rate"))) == {"town=a", "town=isle"}


def test_a_rare_baseline_costs_one_penalised_level():
    frame = towns()
    rarest = frame["town"][2:].value_counts().idxmin()
    assert penalised(ermcli.fit(frame, baseline={"town": "isle"})) == {f"town={rarest}": 1.0}


def test_a_rare_level_is_penalised_in_place_of_a_number_that_separates_with_it():
    frame = towns().assign(y=lambda rows: (rows["rate"] > 0).astype(int))
    frame.loc[:1, ["rate", "y"]] = [[0.05, 1], [0.04, 0]]
    assert set(penalised(ermcli.fit(frame))) == {"town=isle"}


@pytest.mark.parametrize("seed", range(3))
def test_the_set_is_minimal_in_any_units_and_order(seed, monkeypatch):
    monkeypatch.setattr(separating, "LARGEST_EFFECT", np.inf)
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(40, 12)), columns=[f"x[{at}]" for at in range(12)])
    signs = np.sign(frame.to_numpy() @ random.normal(size=12))
    model = ermcli.fit(frame.assign(y=signs))
    members = penalised(model)
    assert members == pytest.approx(frame[list(members)].var(ddof=0).to_dict())
    rest = [name for name in frame if name not in members]
    assert not separates(frame[rest], signs)
    assert all(separates(frame[[*rest, name]], signs) for name in members)
    other = ermcli.fit((frame * 10.0 ** random.integers(-4, 5, 12)).iloc[:, ::-1].assign(y=signs))
    assert set(penalised(other)) == set(members)
    assert other.risks["objective"] == pytest.approx(model.risks["objective"], rel=1e-8)


def test_one_number_of_a_separating_pair_is_enough():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 5)), columns=[*"abcde"])
    assert set(penalised(ermcli.fit(frame.assign(y=frame["a"] > 0.5)))) == {"a"}
    assert set(penalised(ermcli.fit(frame.assign(y=2 * frame["a"] > frame["b"])))) == {"a"}


def test_a_rest_that_nearly_separates_is_penalised_too(cancer):
    model = ermcli.fit(cancer, holdout=0.2)
    assert model.objective.standardize and not model.objective.penalty_factors
    assert model.risks["held_out"] < 0.25 * model.risks["held_out_intercept_only"]


def test_many_rare_levels_take_few_fits(monkeypatch):
    random, solve, fits = np.random.default_rng(0), Trainer.solve, []
    monkeypatch.setattr(Trainer, "solve", lambda *given: fits.append(1) or solve(*given))
    frame = pd.DataFrame({"shop": random.integers(200, size=800), "y": random.integers(2, size=800)})
    model = ermcli.fit(frame, categorical="shop")
    is_pure = frame.groupby("shop")["y"].nunique() == 1
    assert set(penalised(model)) == {f"shop={shop}" for shop in is_pure.index[is_pure]}
    assert len(fits) == 3


def test_a_search_past_its_limit_penalises_every_weight(cancer, monkeypatch):
    monkeypatch.setattr(separating, "MOST_TRIALS", 1)
    monkeypatch.setattr(separating, "LARGEST_EFFECT", np.inf)
    model = ermcli.fit(cancer)
    assert model.weights == ermcli.fit(cancer, reg="l2", standardize=True).weights
    assert any("could be singled out" in note for note in model.notes)


@pytest.mark.parametrize("width", [28, 30, 90])
def test_a_crowded_table_gets_standardised_ridge(width):
    features, target = wide(30, width)
    model, deviations = ermcli.fit((features, target)), features.std(axis=0)
    oracle = Ridge(alpha=1.0).fit(features / deviations, target)
    assert_allclose(model.coefficients * deviations, oracle.coef_, atol=1e-7)
    assert any("ermcli.cv" in note for note in model.notes)


def test_a_crowded_table_penalises_a_level_as_it_is():
    features, target = wide(20, 25)
    frame = pd.DataFrame(features).add_prefix("x").assign(kind=np.resize([*"aab"], 20), y=target)
    design = np.column_stack([features / features.std(axis=0), frame["kind"] == "b"])
    oracle = Ridge(alpha=1.0).fit(design, target)
    assert ermcli.fit(frame).weights["kind=b"] == pytest.approx(oracle.coef_[-1], abs=1e-7)


def test_counted_rows_are_not_crowded():
    frame = pd.DataFrame({"a": [0, 1, 0], "b": [0, 0, 1], "c": [1, 2, 4], "n": 50, "y": [1.0, 2.0, 4.5]})
    assert ermcli.fit(frame, counts="n").objective.penalty.name == "none"


def test_a_crowded_curve_follows_one_penalty():
    found = ermcli.curve(wide(30, 20), sizes=2, folds=2)
    assert found.reg == "l2" and any("too few rows" in note for note in found.notes)
    assert ermcli.curve(wide(30, 2), sizes=2, folds=2).reg == "none"


@pytest.mark.parametrize(
    "options",
    [
        {"nonneg": "town=solo"},
        {"nonpos": "town=so*"},
        {"constraint": "1 <= `town=solo` <= rate"},
        {"penalty_factor": {"town=solo": 3}},
        {"reg": "group-lasso", "group": "rate,town=solo"},
    ],
)
def test_an_option_may_name_a_level_that_a_fold_lacks(options):
    frame = towns(60)
    frame.loc[59, "town"] = "solo"
    options = {"reg": "l2"} | options
    model = ermcli.cv(frame, lambdas=[0.1], folds=2, **options)
    assert model.weights == pytest.approx(ermcli.fit(frame, lam=0.1, **options).weights, abs=1e-6)
    assert np.isfinite(model.extras["cv"][0]["folds"]).all()
    held_out = ermcli.fit(frame, holdout=0.2, ordered=True, **options)
    assert held_out.weights["town=solo"] >= ("constraint" in options)


def test_many_numbers_that_separate_together_are_not_searched_one_by_one(monkeypatch):
    random, trials, obstacle = np.random.default_rng(0), [], separating._Search.obstacle
    monkeypatch.setattr(separating._Search, "obstacle", lambda *given: trials.append(1) or obstacle(*given))
    features = random.normal(size=(600, 250))
    model = ermcli.fit(features, features[:, :30].sum(axis=1) + random.normal(size=600) > 0, loss="logistic")
    assert "every weight has the l2 penalty" in " ".join(model.notes)
    assert len(trials) <= 2


def test_a_leak_among_many_numbers_is_still_singled_out():
    features = np.random.default_rng(0).normal(size=(1500, 210))
    features[:, 0] += 0.5 * np.sign(features[:, 0])
    model = ermcli.fit(features + 5, features[:, 0] > 0, loss="logistic")
    assert "on 'x1' only" in " ".join(model.notes)
