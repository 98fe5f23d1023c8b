"""Refits on rows drawn with replacement."""

from dataclasses import replace
from functools import partial

import numpy as np

from ermcli.arrays import Array
from ermcli.data.block import Block
from ermcli.errors import NoOptimumError
from ermcli.model.model import Model
from ermcli.model.trainer import Solutions, Trainer
from ermcli.selection.folds import UNUSED, strata_by_id
from ermcli.selection.sweep import for_many_fits
from ermcli.selection.workers import Tick, run_all, thread_count
from ermcli.solve.problem import Solution


def resampled_weights(model: Model, trainer: Trainer, size: int, count: int, jobs: int | None) -> list[Array]:
    """The intercept and weights of each resample that has an optimum, at the model's λ and encoding.

    `size` is the number of row ids.
    """
    trainer = trainer.with_solving(for_many_fits(trainer.options, count).solving)
    ids = np.flatnonzero(strata_by_id(trainer, size) != UNUSED)
    start, seed = as_start(model, len(trainer.solvers)), trainer.options.settings.seed

    def refit(number: int, tick: Tick) -> Array | None:
        drawn = ids[np.random.default_rng([seed, number]).integers(len(ids), size=len(ids))]
        times = np.bincount(drawn, minlength=size).astype(np.uint8)
        resample = trainer.with_rows(trainer.rows.store(partial(_repeated, times=times)))
        try:
            found = resample.solve(model.objective.lam, start)
        except NoOptimumError:
            return None
        finally:
            tick()
        stacked = [
            np.concatenate([each.intercept[None], each.weights[model.encoding.order]]) for each in found
        ]
        return stacked[0] if len(stacked) == 1 else np.column_stack(stacked)

    found = run_all(refit, range(count), thread_count(trainer, jobs), "Resampling")
    return [weights for weights in found if weights is not None]


def _repeated(block: Block, times: Array) -> Block:
    block = block.rows(np.flatnonzero(times[block.ids]))
    return replace(block, weight=block.weighted(times[block.ids].astype(float)))


def as_start(model: Model, count: int) -> Solutions:
    """The model as a start for each of its problems."""
    whole = Solution(model.coefficients, model.bias, 0.0, 0.0, model.certificate)
    if count == 1:
        return [whole]
    return [
        replace(whole, weights=w, intercept=np.array(b))
        for w, b in zip(whole.weights.T, model.bias, strict=True)
    ]
