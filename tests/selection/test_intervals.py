import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import ermcli


@pytest.mark.parametrize("loss", ["squared", "logistic", "poisson"])
def test_sandwich_agrees_with_statsmodels(diabetes, loss):
    x, y = sm.add_constant(diabetes.iloc[:, :-1]), diabetes.progression
    y = (y > 140).astype(int) if loss == "logistic" else y
    peer = {"squared": sm.OLS, "logistic": sm.Logit, "poisson": sm.Poisson}[loss](y, x)
    found = peer.fit(cov_type="HC0", **({} if loss == "squared" else {"disp": 0}))
    model = ermcli.intervals(diabetes.assign(progression=y), loss=loss)
    np.testing.assert_allclose(model.intervals.se, found.bse * np.sqrt(442 / 431), rtol=1e-6)


def test_multinomial_sandwich_agrees_with_statsmodels(diabetes):
    frame = diabetes[["bmi", "bp"]].assign(y=pd.qcut(diabetes.progression, 3, labels=list("abc")).astype(str))
    peer = sm.MNLogit(frame.y.map("abc".index), sm.add_constant(frame[["bmi", "bp"]])).fit(disp=0)
    bread, scores = (
        np.linalg.inv(peer.model.hessian(peer.params.values)),
        peer.model.score_obs(peer.params.values),
    )
    centring = np.kron((np.eye(3) - 1 / 3)[:, 1:], np.eye(3))
    expected = np.sqrt(((scores @ bread @ centring.T) ** 2).sum(axis=0) * 442 / 439).reshape(3, 3).T
    np.testing.assert_allclose(ermcli.intervals(frame).intervals.se, expected, rtol=1e-6)


def test_intervals_cover_the_true_weights_and_risk():
    random, truth = np.random.default_rng(0), np.array([1.0, 2.0, -1.0, 0.0])
    weights, risks = [], []
    for _ in range(600):
        x = random.normal(size=(400, 3))
        y = truth[0] + x @ truth[1:] + random.normal(size=400) * np.sqrt(0.5 + 0.5 * x[:, 0] ** 2)
        model = ermcli.intervals((x, y), holdout=0.5, sweep=True)
        weights.append((model.intervals.low <= truth) & (truth <= model.intervals.high))
        true_risk = 1 + np.sum((model.estimates - truth) ** 2)
        risks.append(model.risks["held_out_low"] <= true_risk <= model.risks["held_out_high"])
    print(f"coverage: weights {np.mean(weights):.4f}, risk {np.mean(risks):.4f}")
    assert 0.93 <= np.mean(weights) <= 0.97
    assert 0.93 <= np.mean(risks) <= 0.97


def test_no_interval_where_the_rows_say_nothing(diabetes):
    frame = diabetes.assign(lone=np.arange(442) == 3, copy=diabetes.bmi).astype(float)
    model = ermcli.intervals(frame, target="progression")
    assert np.isnan(model.intervals.se).tolist() == [False] * 11 + [True, True]


def test_bootstrap_is_seeded_and_near_the_sandwich(diabetes):
    one, two = (ermcli.intervals(diabetes, resamples=100, jobs=jobs) for jobs in (1, 2))
    assert one.to_json() == two.to_json()
    np.testing.assert_allclose(one.intervals.se, ermcli.intervals(diabetes).intervals.se, rtol=0.3)


def test_bootstrap_counts_zeros_and_is_saved(diabetes, tmp_path):
    model = ermcli.intervals(diabetes, model="lasso", standardize=True, lam=10, resamples=40)
    shares = model.by_name(model.intervals.nonzero)["weights"]
    assert shares["bmi"] == 1 and shares["age"] < 0.5
    model.save(tmp_path / "m.json")
    assert ermcli.load(tmp_path / "m.json").to_json() == model.to_json()
