"""Each tool, set to the objective (1/n) Σ loss + λ r(w). The conversions are in docs/objectives.md."""

import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.tables import Table

Fitted = tuple[float, np.ndarray | None, float]  # seconds, weights if they are comparable, intercept


@dataclass(frozen=True)
class Goal:
    loss: str
    reg: str
    lam: float
    intercept: bool = True
    tau: float | None = None

    def target(self, table: Table) -> np.ndarray:
        return table.labels if self.loss in ("hinge", "logistic") else table.numbers

    @property
    def parameters(self) -> dict[str, Any]:
        return {"huber": {"delta": 1.0}, "quantile": {"tau": self.tau}}.get(self.loss, {})

    def c(self, table: Table) -> float:
        return 1 / (len(table.numbers) * self.lam * (2 if self.reg == "l2" else 1))

    def objective(self, table: Table, weights: np.ndarray, intercept: float) -> float:
        from ermcli.objective.registry import LOSSES, PENALTIES

        losses = LOSSES[self.loss](**self.parameters).value(
            table.features @ weights + intercept, self.target(table)
        )
        return losses.mean() + self.lam * PENALTIES[self.reg]().value(weights)


def _timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def _estimator(estimator: Any, table: Table, goal: Goal, order: str = "C") -> Fitted:
    features, target = table.features, goal.target(table)
    if isinstance(features, np.ndarray):
        features = np.asarray(
            features, order=order
        )  # in the layout that the peer likes, before the clock starts
    seconds, _ = _timed(lambda: estimator.fit(features, target))
    return seconds, np.ravel(estimator.coef_), float(np.ravel(getattr(estimator, "intercept_", 0.0))[0])


def erm(table: Table, goal: Goal) -> Fitted:
    import ermcli

    data = table.for_erm(goal.target(table))
    options = {"loss": goal.loss, "reg": goal.reg, "intercept": goal.intercept, **goal.parameters}
    seconds, model = _timed(lambda: ermcli.fit(data, lam=goal.lam or None, **options))
    assert model.certificate.status == "optimal"
    return seconds, model.coefficients, float(model.intercept)


def erm_cv(table: Table, goal: Goal) -> Fitted:
    import ermcli

    data = table.for_erm(table.numbers)
    return _timed(lambda: ermcli.cv(data, loss=goal.loss, reg=goal.reg, folds=5))[0], None, 0.0


def linear_svc(table: Table, goal: Goal, tol: float = 1e-4, max_iter: int = 1000) -> Fitted:
    from sklearn.svm import LinearSVC

    settings = {"C": goal.c(table), "tol": tol, "max_iter": max_iter, "fit_intercept": goal.intercept}
    return _estimator(LinearSVC(loss="hinge", random_state=0, **settings), table, goal)


def liblinear(table: Table, goal: Goal, tol: float) -> Fitted:
    """As built into scikit-learn, which spares it reading a file."""
    from sklearn.linear_model import LogisticRegression

    if goal.loss == "hinge":
        return linear_svc(table, goal, tol, 10**5)
    settings = {"C": goal.c(table), "tol": tol, "max_iter": 10**4, "fit_intercept": goal.intercept}
    return _estimator(
        LogisticRegression(l1_ratio=1, solver="liblinear", random_state=0, **settings), table, goal
    )


def scikit_learn(table: Table, goal: Goal) -> Fitted:
    from sklearn import linear_model

    if goal.loss == "logistic":
        return _estimator(
            linear_model.LogisticRegression(C=goal.c(table), tol=1e-6, max_iter=1000), table, goal
        )
    if goal.reg == "l1":
        return _estimator(linear_model.Lasso(alpha=goal.lam / 2, precompute=True, tol=1e-8), table, goal, "F")
    return _estimator(linear_model.Ridge(alpha=len(table.numbers) * goal.lam, solver="cholesky"), table, goal)


def glum(table: Table, goal: Goal) -> Fitted:
    from glum import GeneralizedLinearRegressor

    peer = GeneralizedLinearRegressor(family="binomial", alpha=2 * goal.lam, l1_ratio=0)
    features, target = np.asfortranarray(table.features), (table.labels > 0) * 1.0
    return _timed(lambda: peer.fit(features, target))[0], peer.coef_, peer.intercept_


def celer(table: Table, goal: Goal) -> Fitted:
    from celer import Lasso

    return _estimator(Lasso(alpha=goal.lam / 2, tol=1e-8), table, goal, "F")


def rehline(table: Table, goal: Goal) -> Fitted:
    from rehline import plqERM_Ridge

    loss = {"name": "svm"} if goal.loss == "hinge" else {"name": "huber", "tau": 1.0}
    # It has no intercept of its own, so it gets a column of ones.
    features, target = np.column_stack([table.features, np.ones(len(table.numbers))]), goal.target(table)
    peer = plqERM_Ridge(loss=loss, C=goal.c(table))
    return _timed(lambda: peer.fit(features, target))[0], peer.coef_[:-1], peer.coef_[-1]


def whole_in_clarabel(table: Table, goal: Goal) -> Fitted:
    import cvxpy as cp

    weights, intercept = cp.Variable(table.features.shape[1]), cp.Variable()
    losses = cp.pos(1 - cp.multiply(table.labels, table.features @ weights + intercept))
    problem = cp.Problem(cp.Minimize(cp.mean(losses) + goal.lam * cp.sum_squares(weights)))
    return _timed(lambda: problem.solve("CLARABEL"))[0], weights.value, float(intercept.value)


def _in_r(package: str, call: str, table: Table) -> list[float]:
    """The seconds that `call` takes on x and y, then the numbers that it gives."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "table"
        np.column_stack([table.numbers, table.features]).T.tofile(path)
        rows, columns = table.features.shape
        script = f"""suppressMessages(library({package}))
            all <- matrix(readBin(commandArgs(TRUE), "double", {rows * (columns + 1)}), {rows})
            x <- all[, -1]; y <- all[, 1]; ones <- cbind(1, x)
            seconds <- system.time(found <- {call})[["elapsed"]]
            cat(sprintf("%.17g", c(seconds, found)))"""
        try:
            run = subprocess.run(["Rscript", "-e", script, path], capture_output=True, text=True, check=True)
        except (FileNotFoundError, subprocess.CalledProcessError) as error:
            raise ImportError(f"R's {package}") from error
    return [float(word) for word in run.stdout.split()]


def quantreg_pfn(table: Table, goal: Goal) -> Fitted:
    seconds, intercept, *weights = _in_r(
        "quantreg", f"rq.fit.pfn(ones, y, {goal.tau or 0.5})$coefficients", table
    )
    return seconds, np.array(weights), intercept


def cv_glmnet(table: Table, goal: Goal) -> Fitted:
    return _in_r("glmnet", "cv.glmnet(x, y, nfolds = 5, standardize = FALSE)$lambda.min", table)[0], None, 0.0
