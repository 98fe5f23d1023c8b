"""Each tool, set to the objective (1/n) Σ loss + λ r(w). The conversions are in docs/objectives.md."""

import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.measure import timed
from benchmarks.tables import Table, one_hot

# Seconds; the weights, the objective itself, or None if neither is comparable; and the intercept.
Fitted = tuple[float, np.ndarray | float | None, Any]
GROUP_SIZE = 10
ADELIE_TOL = 1e-12  # the loosest half-decade at which every λ ends within 1e-6


@dataclass(frozen=True)
class Goal:
    loss: str
    reg: str
    lam: float
    intercept: bool = True
    tau: float | None = None

    def target(self, table: Table) -> np.ndarray:
        return table.labels if self.loss in ("hinge", "logistic") else table.numbers

    def matrix(self, table: Table) -> Any:
        return one_hot(table.features) if isinstance(table.features, pd.DataFrame) else table.features

    @property
    def parameters(self) -> dict[str, Any]:
        return {"huber": {"delta": 1.0}, "quantile": {"tau": self.tau}}.get(self.loss, {})

    def c(self, table: Table) -> float:
        return 1 / (len(table.numbers) * self.lam * (2 if self.reg == "l2" else 1))

    def objective(self, table: Table, weights: np.ndarray, intercept: float) -> float:
        from ermcli.objective.registry import LOSSES, PENALTIES

        losses = LOSSES[self.loss](**self.parameters).value(
            self.matrix(table) @ weights + intercept, self.target(table)
        )
        return losses.mean() + self.lam * PENALTIES[self.reg]().value(weights.ravel())


def _estimator(estimator: Any, table: Table, goal: Goal, order: str = "C") -> Fitted:
    features, target = goal.matrix(table), goal.target(table)
    if isinstance(features, np.ndarray):  # in the layout that the peer likes, before the clock starts
        features = np.asarray(features, order=order)
    seconds, _ = timed(lambda: estimator.fit(features, target))
    return seconds, np.squeeze(estimator.coef_.T), np.squeeze(estimator.intercept_)


def erm(table: Table, goal: Goal) -> Fitted:
    import ermcli

    data = table.for_erm(goal.target(table))
    options = {"loss": goal.loss, "reg": goal.reg, "intercept": goal.intercept, **goal.parameters}
    seconds, model = timed(lambda: ermcli.fit(data, lam=goal.lam or None, **options))
    assert model.certificate.status == "optimal"
    return seconds, model.risks["objective"], 0.0


def erm_cv(table: Table, goal: Goal) -> Fitted:
    import ermcli

    data = table.for_erm(table.numbers)
    return timed(lambda: ermcli.cv(data, loss=goal.loss, reg=goal.reg, folds=5))[0], None, 0.0


def erm_group_path(table: Table, goal: Goal) -> Fitted:
    import ermcli

    data = table.for_erm(table.numbers)
    groups = [list(names) for names in np.reshape(data.columns[:-1], (-1, GROUP_SIZE))]
    return timed(lambda: ermcli.path(data, reg=goal.reg, group=groups))[0], None, 0.0


def adelie(table: Table, goal: Goal) -> Fitted:
    """The same path: 100 values of λ, down to a hundredth of the largest."""
    import adelie

    features, starts = np.asfortranarray(table.features), np.arange(0, table.features.shape[1], GROUP_SIZE)
    loss = adelie.glm.gaussian(table.numbers)
    settings = {"groups": starts, "early_exit": False, "progress_bar": False, "tol": ADELIE_TOL}
    return timed(lambda: adelie.grpnet(features, loss, **settings))[0], None, 0.0


def ridge_cv(table: Table, goal: Goal) -> Fitted:
    from sklearn.linear_model import RidgeCV

    return (
        timed(lambda: RidgeCV(np.geomspace(1e-4, 1e4, 100)).fit(table.features, table.numbers))[0],
        None,
        0.0,
    )


def kernel_svc(table: Table, goal: Goal, tol: float) -> Fitted:
    from sklearn.svm import SVC

    features, peer = table.features, SVC(kernel="precomputed", C=goal.c(table), tol=tol)
    seconds, _ = timed(lambda: peer.fit(features @ features.T, table.labels))
    return seconds, peer.dual_coef_[0] @ features[peer.support_], peer.intercept_[0]


def linear_svc(table: Table, goal: Goal, tol: float = 1e-4, max_iter: int = 1000) -> Fitted:
    from sklearn.svm import LinearSVC

    settings = {"C": goal.c(table), "tol": tol, "max_iter": max_iter, "fit_intercept": goal.intercept}
    return _estimator(LinearSVC(loss="hinge", random_state=0, **settings), table, goal)


def liblinear(table: Table, goal: Goal, tol: float, dual: bool = False) -> Fitted:
    """As built into scikit-learn, which spares it reading a file."""
    if goal.loss == "hinge":
        return linear_svc(table, goal, tol, 10**5)
    return logistic(table, goal, tol, solver="liblinear", dual=dual, random_state=0)


def logistic(table: Table, goal: Goal, tol: float, **solving: Any) -> Fitted:
    from sklearn.linear_model import LogisticRegression

    settings = {"C": goal.c(table), "tol": tol, "max_iter": 10**4, "fit_intercept": goal.intercept}
    return _estimator(LogisticRegression(l1_ratio=int(goal.reg == "l1"), **settings, **solving), table, goal)


def least_squares(table: Table, goal: Goal) -> Fitted:
    from sklearn import linear_model

    if goal.reg == "l1":
        return _estimator(linear_model.Lasso(alpha=goal.lam / 2, precompute=True, tol=1e-8), table, goal, "F")
    return _estimator(linear_model.Ridge(alpha=len(table.numbers) * goal.lam, solver="cholesky"), table, goal)


def glum(table: Table, goal: Goal) -> Fitted:
    from glum import GeneralizedLinearRegressor

    peer = GeneralizedLinearRegressor(family="binomial", alpha=2 * goal.lam, l1_ratio=0)
    features, target = np.asfortranarray(table.features), (table.labels > 0) * 1.0
    return timed(lambda: peer.fit(features, target))[0], peer.coef_, peer.intercept_


def celer(table: Table, goal: Goal) -> Fitted:
    from celer import Lasso

    return _estimator(Lasso(alpha=goal.lam / 2, tol=1e-8), table, goal, "F")


def rehline(table: Table, goal: Goal) -> Fitted:
    from rehline import plqERM_Ridge

    loss = {"name": "svm"} if goal.loss == "hinge" else {"name": "huber", "tau": 1.0}
    # It has no intercept of its own, so it gets a column of ones.
    features, target = np.column_stack([table.features, np.ones(len(table.numbers))]), goal.target(table)
    peer = plqERM_Ridge(loss=loss, C=goal.c(table))
    return timed(lambda: peer.fit(features, target))[0], peer.coef_[:-1], peer.coef_[-1]


def whole_in_clarabel(table: Table, goal: Goal) -> Fitted:
    import cvxpy as cp

    weights, intercept = cp.Variable(table.features.shape[1]), cp.Variable()
    losses = cp.pos(1 - cp.multiply(table.labels, table.features @ weights + intercept))
    problem = cp.Problem(cp.Minimize(cp.mean(losses) + goal.lam * cp.sum_squares(weights)))
    return timed(lambda: problem.solve("CLARABEL"))[0], weights.value, float(intercept.value)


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
    family = "multinomial" if goal.loss == "multinomial" else "gaussian"
    call = f"cv.glmnet(x, y, family = '{family}', nfolds = 5, standardize = FALSE)$lambda.min"
    return _in_r("glmnet", call, table)[0], None, 0.0
