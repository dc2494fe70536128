"""Cross-validation of a cvxpy model whose loss is a sum or a mean over rows of data."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import Expression, Node
from hdcvx.core.model import Model, _format_line
from hdcvx.core.solution import Solution
from hdcvx.families.from_cvxpy.problem import ImportedProblem
from hdcvx.families.from_cvxpy.rows import (
    RowSum,
    find_product,
    find_row_axis,
    iter_summands,
    read_entries,
    select_rows,
)
from hdcvx.families.from_cvxpy.source import Source
from hdcvx.families.from_cvxpy.terms import CvxpyLoss, CvxpyPenalty
from hdcvx.solvers.composite_tuning import CompositeTuning
from hdcvx.symbolic.expressions import CVXPY_LOCK, iter_nodes, substitute, to_dense
from hdcvx.symbolic.numeric import evaluate_tree

type CvxpyModel = Model[CvxpyLoss, CvxpyPenalty]


class CvxpyTuning(CompositeTuning[CvxpyLoss, CvxpyPenalty]):
    """A sample is a row of the data. A fold's loss is rescaled to the size of the whole."""

    def get_sample_count(self, model: CvxpyModel) -> int:
        return _get_row_sums(model)[0].row_count

    def make_training_model(self, model: CvxpyModel, train: Array) -> Model:
        import cvxpy as cp

        source = model.data.source
        statement = source.statement
        constants = source.get_constants(None)
        with CVXPY_LOCK:
            replacements = {id(each): each for each in [*source.parameters, source.lam]}
            for term in _get_row_sums(model):
                total = cp.sum(select_rows(term.entries, term.axis, train, constants))
                scaled = term.row_count / len(train) * total
                shape = term.node.shape
                replacements[id(term.node)] = cp.reshape(scaled, shape, "C") if shape else scaled
            objective = substitute(statement.objective, replacements)
            training = source.with_statement(statement._replace(objective=objective))
        return cast("ImportedProblem", model).with_source(training)

    def get_held_out_loss(
        self, model: CvxpyModel, fits: Sequence[Solution[CvxpyLoss, CvxpyPenalty]], test: Array
    ) -> Array:
        terms = _get_row_sums(model)
        losses = []
        for fit in fits:
            values = model.data.source.get_values(fit.point.coef, fit.lam)
            with np.errstate(all="ignore"):
                scores = sum(term.score_rows(values)[test].mean() for term in terms)
            losses.append(terms[0].row_count * scores)
        return np.nan_to_num(losses, nan=np.inf, posinf=np.inf)


def _make_error(reason: str) -> ValueError:
    return ValueError(
        f"the cvxpy model has no cross-validation, because {reason}; write the loss as a sum or "
        "mean over rows, such as cp.sum(cp.huber(X @ b - y)), or choose lam from a path"
    )


def _get_row_sums(model: CvxpyModel) -> list[RowSum]:
    if "row_sums" not in model.cache:
        with CVXPY_LOCK:
            model.cache["row_sums"] = _find_row_sums(model.data.source)
    return model.cache["row_sums"]


def _list_arrays(node: Node) -> list[Expression]:
    """The constants and parameters in a tree that have several entries."""
    leaves = (each for each in iter_nodes([node]) if not each.args and each.size > 1)
    return [leaf for leaf in leaves if leaf.is_constant()]


def _is_penalty(node: Expression, origin: dict[int, Array]) -> bool:
    """Whether a term has no data, or is least at 0 as ‖Db‖ is, so that it has no response."""
    if not _list_arrays(node):
        return True
    with np.errstate(all="ignore"):
        has_sign = node.is_nonneg() or node.is_nonpos()
        return has_sign and not to_dense(evaluate_tree(node, origin)).any()


def _find_row_sums(source: Source) -> list[RowSum]:
    """The terms of the loss. Raises `ValueError` if held-out rows could still affect a fit."""
    if source.expansions:
        raise _make_error("it has a perspective, suppfunc or partial_optimize")
    origin = source.get_values(np.zeros(source.layout.shape), 1.0)
    summands = list(iter_summands(source.statement.objective, origin))
    candidates = [(node, factor) for node, factor in summands if not _is_penalty(node, origin)]
    if not candidates:
        raise _make_error("no term of its objective compares the variables with data")
    has_matrix = any(find_product(node) is not None for node, _ in candidates)
    terms = []
    for node, factor in candidates:
        # Beside a regression, a distance from a constant is a prior; a linear term may be Xᵀy.
        if has_matrix and find_product(node) is None and not node.is_affine():
            continue
        entries = read_entries(node, origin)
        axis = None if entries is None or not entries.ndim else find_row_axis(entries)
        if axis is None or (has_matrix and find_product(entries) is None):
            raise _make_error(f"the term {_format_line(node)} is not a sum over rows")
        if source.depends_on_lam(node):
            raise _make_error(f"λ changes the loss {_format_line(node)}, so scores do not compare")
        terms.append(RowSum(node, factor, entries, axis))
    if len(counts := sorted({term.row_count for term in terms})) > 1:
        raise _make_error(f"the terms of its loss have different numbers of rows, {counts}")
    if not any(counts[0] in variable.shape for variable in source.layout.variables):
        loss_ids = {id(term.node) for term in terms}
        others = [node for node, _ in summands if id(node) not in loss_ids]
        for node in [*others, *source.constraints]:
            if any(counts[0] in array.shape for array in _list_arrays(node)):
                raise _make_error(f"{_format_line(node)} also holds the {counts[0]} rows")
    return terms
