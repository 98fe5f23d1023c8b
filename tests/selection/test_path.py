import numpy as np
import pytest

import ermcli


def test_diabetes_columns_enter_in_the_published_order(diabetes):
    models = ermcli.path(diabetes, model="lasso", standardize=True, lambdas=400)
    in_use = np.array([model.coefficients != 0 for model in models])
    assert not in_use[0].any()
    assert (np.argsort(in_use.argmax(axis=0)) + 1).tolist() == [3, 9, 4, 7, 2, 10, 5, 8, 6, 1]
    assert np.count_nonzero(np.diff(in_use, axis=0), axis=0).tolist() == [1] * 6 + [3] + [1] * 3


@pytest.mark.parametrize("loss", ["squared", "absolute"])
def test_points_are_optima_and_reach_the_useful_range_on_raw_columns(diabetes, loss):
    diabetes["age"] *= 1e6
    models = ermcli.path(diabetes, loss=loss, reg="l2")
    assert (len(models) == 100) == (loss == "squared")
    assert max(model.certificate.gap for model in models) <= 1e-9
    assert models[0].risks["empirical"] > 0.98 * models[0].risks["intercept_only"]
    assert models[-1].risks["empirical"] < 1.001 * ermcli.fit(diabetes, loss=loss).risks["empirical"]
    for model in models[::15]:
        alone = ermcli.fit(diabetes, loss=loss, reg="l2", lam=model.objective.lam)
        assert model.risks["objective"] == pytest.approx(alone.risks["objective"], rel=2e-9)
