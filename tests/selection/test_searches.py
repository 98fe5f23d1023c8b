"""Where a search over λ stops, what it does with a fit that fails, and the rows that it must not see."""

import numpy as np
import pandas as pd
import pytest

import ermcli
from ermcli.errors import NoOptimumError, UsageError
from ermcli.model import pilot
from ermcli.solve.conditioned import ConditionedSolver
from ermcli.solve.solver import Solver

GRID = [1.0, 0.1, 0.01, 0.001]


def table(rows=100):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(rows, 2)), columns=["a", "b"])
    return frame.assign(y=frame.a + random.logistic(size=rows) / 2 > 0)


def lambdas(model):
    return [entry["lambda"] for entry in model.extras["cv"]]


@pytest.fixture
def failing(monkeypatch):
    """Makes the fits fail for which a function of λ and the training rows' ids is true."""
    solve = Solver.solve

    def failing(fails):
        def solve_or_fail(solver, lam, start=None):
            if solver.problem.names and fails(lam, solver.problem.rows.joined(lambda block: block.ids)):
                raise NoOptimumError("The gap stayed open.")
            return solve(solver, lam, start)

        monkeypatch.setattr(Solver, "solve", solve_or_fail)
        monkeypatch.setattr(ConditionedSolver, "stretch", lambda *_: [])

    return failing


@pytest.mark.parametrize("loss", ["logistic", "exponential"])
def test_cv_stops_on_separable_classes_and_says_why(loss):
    frame = table()
    model = ermcli.cv(frame.assign(a=frame.a + 8 * frame.y), loss=loss, folds=3)
    assert min(lambdas(model)) > 1e-7
    assert model.extras["cv"][-1]["risk"] < 0.01
    notes = " ".join(model.notes)
    assert "separate the classes" in notes and "smaller lambdas=" not in notes


def test_a_short_list_of_lambdas_still_gets_advice():
    assert "smaller lambdas= may do better" in ermcli.cv(table(), lambdas=[10.0, 1.0]).notes[-1]


def test_a_lambda_that_fails_in_one_fold_is_left_out(failing):
    expected = ermcli.cv(table(), lambdas=GRID).extras["cv"]
    failing(lambda lam, ids: lam == 0.1 and 0 not in ids)
    model = ermcli.cv(table(), lambdas=GRID)
    assert [e["risk"] for e in model.extras["cv"]] == pytest.approx(
        [expected[at]["risk"] for at in (0, 2, 3)]
    )
    assert "Left out λ = 0.1, where no certified optimum" in " ".join(model.notes)
    assert len(ermcli.compare(table(), loss="logistic", reg="l1,l2", lambdas=GRID).ranking) == 2


def test_a_refit_that_fails_gives_way_to_the_next_best(failing):
    best, second, *_ = sorted(ermcli.cv(table(), lambdas=GRID).extras["cv"], key=lambda entry: entry["risk"])
    failing(lambda lam, ids: lam == best["lambda"] and len(ids) == 100)
    model = ermcli.cv(table(), lambdas=GRID)
    assert model.objective.lam == model.extras["selection"]["lambda_min"] == second["lambda"]
    assert "on all the rows" in model.notes[-1]


def test_a_path_keeps_its_certified_models_and_fails_only_with_none(failing):
    failing(lambda lam, ids: lam == 0.1)
    models = ermcli.path(table(), lambdas=GRID)
    assert [model.objective.lam for model in models] == [1.0, 0.01, 0.001]
    assert "Left out λ = 0.1" in models[0].notes[-1]
    failing(lambda lam, ids: True)
    for search, place in (
        (ermcli.path, "At λ = 1: The gap"),
        (ermcli.cv, "In fold 1 of 5, at λ = 1: The gap"),
    ):
        with pytest.raises(NoOptimumError, match=place):
            search(table(), lambdas=GRID)


def test_a_fold_with_no_finite_optimum_is_left_out():
    frame = table()[["a"]].assign(y=lambda rows: rows.a > 0)
    frame.loc[frame.a.idxmax(), "y"] = False  # without this row, the classes are separated
    model = ermcli.cv(frame, reg="none")
    assert len(model.extras["cv"][0]["folds"]) == 4
    assert "Left out fold" in model.notes[-1]


def test_held_out_rows_play_no_part_in_the_choice():
    frame = table()
    alone = ermcli.cv(frame[:80], lambdas=GRID, ordered=True)
    expected = ermcli.fit(frame[:80], test=frame[80:], reg="l2", lam=alone.objective.lam).risks
    for data, how in ((frame, {"holdout": 0.2}), (frame[:80], {"test": frame[80:]})):
        model = ermcli.cv(data, lambdas=GRID, ordered=True, **how)
        assert (model.cv, model.selection) == (alone.cv, alone.selection)
        assert model.risks == pytest.approx(expected, rel=1e-6)


def test_compare_saves_the_winner_as_cv_would_fit_it(erm):
    table().to_csv("a.csv", index=False)
    shared = "a.csv --lambdas 0.1,0.01 --holdout 0.2 --folds 3"
    found = erm(f"compare {shared} --loss logistic --reg l1,l2 -o best.json --format json").json
    alone = erm(f"cv {shared} --reg {found['ranking'][0]['reg']} --format json").json
    assert ermcli.load("best.json").weights == pytest.approx(alone["weights"], rel=1e-6)
    assert found["risks"] == pytest.approx(alone["risks"], rel=1e-6)
    assert "no part in the choice" in erm(f"compare {shared} --loss logistic --reg l1,l2").out


@pytest.mark.parametrize(
    "keywords", [{"alpha": 0}, {"epsilon": 0.0}, {"time_limit": 0}, {"loss": ""}, {"reg": ","}, {"rule": ""}]
)
def test_compare_takes_no_falsy_value_for_none(keywords):
    with pytest.raises(UsageError):
        ermcli.compare(table(), **keywords)


def test_a_curve_takes_a_lambda_of_zero_as_given():
    frame = table().assign(y=lambda rows: rows.a + rows.b**2)
    found, plain = (ermcli.curve(frame, sizes=2, folds=2, **given) for given in ({"lam": 0}, {}))
    assert found.points[-1].held_out == pytest.approx(plain.points[-1].held_out)


def test_the_default_curve_of_a_classifier_ignores_the_columns_units():
    plain, scaled = (ermcli.curve(table().assign(a=table().a * unit), sizes=2, folds=2) for unit in (1, 1e-4))
    assert scaled.points[-1].held_out == pytest.approx(plain.points[-1].held_out, rel=1e-6)


def test_a_comparison_fits_each_folds_pilot_once(monkeypatch):
    spreads, measure = [], pilot.pilot_spread
    monkeypatch.setattr(pilot, "pilot_spread", lambda *given: spreads.append(measure(*given)) or spreads[-1])
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)), columns=[*"aby"])
    ermcli.compare(table, loss="huber", reg=["l1", "l2"], folds=3, lambdas=[0.1, 0.01])
    assert len(spreads) == len(set(spreads)) == 4
