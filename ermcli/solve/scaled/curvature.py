"""The risk's Hessian in the form that the cost model prefers."""

from functools import cache, partial

import numpy as np

from ermcli.arrays import Array
from ermcli.solve.costs import CORNERED_GRAM_PRODUCTS, COSTLY_GRAM_PRODUCTS, SLOW_GRAM
from ermcli.solve.linalg.conjugate_gradients import Operator, OperatorFirst
from ermcli.solve.linalg.elimination import SparseGram, is_panel
from ermcli.solve.linalg.forms import GramMatrix, HessianForm
from ermcli.solve.linalg.hessian import Hessian, RowCurvature
from ermcli.solve.linalg.kept_preconditioner import KeptPreconditioner, LaggedOperator
from ermcli.solve.linalg.operator import operator, product
from ermcli.solve.linalg.rough import RoughRows
from ermcli.solve.scaled.quadratic import submatrix
from ermcli.solve.scaled.risk import Risk


def hessian_form(
    risk: Risk, row_curvature: RowCurvature, which: Array, stiff: bool = False, is_rough: bool = False
) -> HessianForm:
    if risk.needs_qr:
        return risk.hessian(row_curvature, which).qr()
    if (risk.rest is None or not len(risk.rest.which)) and not risk.shape.holds_gram(len(which), stiff):
        return _operator(risk, row_curvature, which, is_rough)
    return GramMatrix(gram_matrix(risk, row_curvature, which))


def _operator(risk: Risk, row_curvature: RowCurvature, which: Array, is_rough: bool) -> HessianForm:
    known = risk.cache.operator
    if known is None or not np.array_equal(known[0], which):
        hessian, shape = risk.hessian(row_curvature, which), risk.shape
        form: HessianForm = (
            products := _rough_operator(risk, hessian) if is_rough else operator(hessian, shape)
        )
        if shape.holds_gram(len(which), stiff=True) and not (shape.ramp_width or products.is_direct):
            most = shape.products_per_gram(len(which), with_factor=False)
            form = OperatorFirst(products, lambda: hessian.gram().matrix, most)
        known = which, form
        risk.cache.operator = known if risk.loss.quadratic and risk.far_rows is None else None
    return known[1]


def inexact_hessian_form(risk: Risk, row_curvature: RowCurvature, which: Array) -> HessianForm:
    """For a smooth problem's steps, which need only a few digits and only add a diagonal."""
    hessian = risk.hessian(row_curvature, which)
    if not (risk.needs_qr or risk.rest) and is_panel(hessian, risk.shape, risk.loss.quadratic):
        return SparseGram.of(hessian, risk.shape)
    is_plain = risk.rows.in_memory and not (risk.needs_qr or risk.rest or risk.loss.quadratic)
    if is_plain and risk.shape.has_costly_ramps(len(which)):
        return _lagged_operator(risk, hessian)
    products = risk.shape.products_per_gram(len(which))
    if not _puts_off_gram(risk, len(which), products):
        return hessian_form(risk, row_curvature, which, is_rough=True)
    if risk.cache.factors is None or not np.array_equal(risk.cache.factors[0], which):
        risk.cache.factors = which, []
    return OperatorFirst(
        _rough_operator(risk, hessian), lambda: hessian.gram().matrix, products, risk.cache.factors[1]
    )


def cornered_hessian_form(risk: Risk, row_curvature: RowCurvature, which: Array) -> HessianForm:
    """For steps under l1 or signs. Each solve pins other coordinates, so no factor serves again."""
    hessian = risk.hessian(row_curvature, which)
    products = risk.shape.narrowed(len(hessian.columns)).products_per_gram(len(which), with_factor=False)
    is_costly = products >= CORNERED_GRAM_PRODUCTS and risk.shape.rows * len(which) ** 2 >= SLOW_GRAM
    if not (is_costly and _puts_off_gram(risk, len(which), products)):
        return hessian_form(risk, row_curvature, which)
    return OperatorFirst(operator(hessian, risk.shape), lambda: hessian.gram().matrix, products)


def _puts_off_gram(risk: Risk, size: int, products: int) -> bool:
    is_plain = not (risk.needs_qr or risk.loss.quadratic or risk.rest) and risk.shape.holds_gram(size)
    return is_plain and products >= COSTLY_GRAM_PRODUCTS


def _lagged_operator(risk: Risk, hessian: Hessian) -> LaggedOperator:
    fresh, kept = cache(partial(operator, hessian, risk.shape)), risk.cache.preconditioner
    if kept is None or not np.array_equal(kept.which, hessian.which):
        kept = risk.cache.preconditioner = KeptPreconditioner(hessian.which, fresh().diagonal)
    return LaggedOperator(product(hessian), kept, fresh)


def _rough_operator(risk: Risk, hessian: Hessian) -> Operator:
    if not (risk.rows.in_memory and risk.shape.repays_rough_rows(len(hessian.columns), risk.loss.quadratic)):
        return operator(hessian, risk.shape)
    rows = risk.cache.rough_rows
    if rows is None or not np.array_equal(rows.columns, hessian.columns):
        rows = risk.cache.rough_rows = RoughRows(
            hessian, *risk.shape.products_per_kernel(risk.loss.quadratic)
        )
    return rows.operator(hessian)


def gram_matrix(risk: Risk, row_curvature: RowCurvature, which: Array) -> Array:
    if not risk.shape.rows:
        matrix = np.zeros((len(which), len(which)))
    elif risk.loss.quadratic:  # one Hessian serves every step and every λ
        known = risk.cache.gram
        if known is None or not (np.array_equal(known[0], which) or np.isin(which, known[0]).all()):
            known = risk.cache.gram = which, risk.hessian(row_curvature, which).gram().matrix
        matrix = submatrix(known[1], known[0], which)
    else:
        matrix = risk.hessian(row_curvature, which).gram().matrix
    if risk.rest is None or not len(risk.rest.which):
        return matrix
    return matrix + submatrix(risk.rest.matrix, risk.rest.which, which)
