"""The native graphical-lasso solver: split the graph, then ascend the dual of each block."""

import math

import numpy as np

from hdcvx._utils.errors import SolverError, UnboundedError
from hdcvx._utils.inputs import Array
from hdcvx.core.certificate import Point
from hdcvx.core.solver import Request, Solver
from hdcvx.families.graphical.kernels.covariance_sweep import find_components
from hdcvx.families.graphical.precision_certificate import (
    get_dual_covariance,
    get_entry_bounds,
    invert_definite,
    make_symmetric_point,
)
from hdcvx.families.graphical.solvers.covariance_block import MIN_EIGENVALUE, BlockAscent, WarmStart
from hdcvx.families.graphical.solvers.dual_box import DualBox, diagnose_singularity
from hdcvx.families.graphical.types import PrecisionModel
from hdcvx.losses.gaussian import GaussianLikelihood, compute_log_det
from hdcvx.penalties import EdgeL1

MAX_MERGED_NODES = 48
"""Small components are merged up to this size, which avoids calls from Python."""


class CovarianceAscent(Solver[GaussianLikelihood, EdgeL1]):
    """Takes weights, known zeros, and constraints on the signs of off-diagonal entries."""

    method = "block ascent on the covariance, one connected component at a time"

    def declines(self, model: PrecisionModel) -> str | None:
        if model.has_general_terms:
            return "it takes no added terms or non-linear constraints"
        if model.affine is not None:
            lower, upper = get_entry_bounds(model)
            has_only_signs = (
                np.isin(lower, (0, -np.inf)).all() and np.isin(upper, (0, np.inf)).all()
            )
            if model.affine.rhs.size or not has_only_signs or not upper.diagonal().all():
                return "the only constraints it takes are on the signs of off-diagonal entries"
        return None

    def solve(self, model: PrecisionModel, request: Request) -> Point:
        box = make_dual_box(model)
        p = len(box.S)
        if _is_unpenalized(box):
            return Point(_invert_covariance(box))
        start = _make_warm_start(request.start)
        partition = _partition_nodes(box)
        blocks = [_make_block(box, nodes, start) for nodes in partition]
        # Small problems are solved well past `tol`, since the extra sweeps are inexpensive.
        node_tol = max(0.5 * request.tol * min(1.0, p / 300) ** 4, 1e-22)
        for _ in range(8):
            for block in blocks:
                block.run(node_tol, request.deadline)
            point = _assemble_point(box, partition, blocks)
            certificate = request.certify(model, point)
            # Other packages' tolerances are relative to the objective; meet that too, to 0.01p.
            max_gap = request.tol * min(max(abs(certificate.objective), 0.01 * p), p)
            if certificate.gap <= max_gap:
                return point
            if request.expired or all(block.stalled for block in blocks):
                break
            node_error = max(block.estimated_gap / len(block.W) for block in blocks)
            node_tol = min(node_tol, node_error) * max(0.2 * max_gap / certificate.gap, 1e-4)
        return point if math.isfinite(certificate.objective) else _shrink_to_definite(point)


def make_dual_box(model: PrecisionModel) -> DualBox:
    """The covariances that bound the optimum. A sign constraint opens one side of the box."""
    S = model.data.S
    below = above = model.penalty.get_bounds(model.lam)
    if model.affine is not None:
        lower, upper = get_entry_bounds(model)
        below = np.where(lower == 0, np.inf, below)
        above = np.where(upper == 0, np.inf, above)
    variances = S.diagonal() + model.lam * model.penalty.diagonal
    if not variances.all():
        column = (model.data.labels or range(len(S)))[int(variances.argmin())]
        raise UnboundedError(
            f"no minimiser exists: column {column!r} is constant and its diagonal entry is not "
            "penalised; drop the column, or use lam > 0 with penalize_diagonal=True"
        )
    return DualBox(S, below, above, variances)


def require_minimizer(model: PrecisionModel) -> None:
    """Raise `UnboundedError` if the dual's box holds no positive definite matrix."""
    box = make_dual_box(model)
    if _is_unpenalized(box):
        _invert_covariance(box)
        return
    block = BlockAscent(box)
    if compute_log_det(block.W - MIN_EIGENVALUE * np.diag(box.variances)) == -math.inf:
        block.restore_definiteness(math.inf)


def has_minimizer(model: PrecisionModel) -> bool:
    """Whether a positive definite matrix was found in the dual's box."""
    try:
        require_minimizer(model)
    except SolverError, UnboundedError:
        return False
    return True


def _is_unpenalized(box: DualBox) -> bool:
    def is_zero(bounds: Array) -> bool:
        return np.count_nonzero(bounds) == np.count_nonzero(bounds.diagonal()) * (len(bounds) > 1)

    return not box.below[0, 1:].any() and is_zero(box.below) and is_zero(box.above)


def _invert_covariance(box: DualBox) -> Array:
    W = box.S.copy()
    np.fill_diagonal(W, box.variances)
    if compute_log_det(W - 1e-14 * np.diag(box.variances)) == -math.inf:
        raise diagnose_singularity(box, W)
    return invert_definite(W)


def _make_warm_start(start: Point | None) -> WarmStart | None:
    if start is None:
        return None
    if (W := get_dual_covariance(start)) is not None:
        return WarmStart(start.coef, W)
    if compute_log_det(start.coef) == -math.inf:
        return None
    return WarmStart(start.coef, invert_definite(start.coef))


def _partition_nodes(box: DualBox) -> list[Array]:
    """Sets of nodes with no edge between them; isolated nodes are omitted."""
    order, ends = find_components(box.S, box.below, box.above)
    sizes = np.diff(ends, prepend=0)
    if sizes.max() > max(0.8 * len(order), 1):  # Copying the submatrix would be slower.
        return [np.arange(len(order))]
    groups: list[Array] = []
    components = [order[ends[k] - sizes[k] : ends[k]] for k in np.flatnonzero(sizes > 1)]
    for nodes in sorted(components, key=len):
        if groups and groups[-1].size + nodes.size <= MAX_MERGED_NODES:
            nodes = np.concatenate([groups.pop(), nodes])
        groups.append(np.sort(nodes))
    return groups


def _make_block(box: DualBox, nodes: Array, start: WarmStart | None) -> BlockAscent:
    if len(nodes) == len(box.S):
        return BlockAscent(box, start)
    if start is not None:
        submatrix = np.ix_(nodes, nodes)
        start = WarmStart(start.theta[submatrix], start.W[submatrix])
    return BlockAscent(box.restrict(nodes), start)


def _assemble_point(box: DualBox, partition: list[Array], blocks: list[BlockAscent]) -> Point:
    if blocks and len(blocks[0].W) == len(box.S):
        return make_symmetric_point(blocks[0].get_precision(), blocks[0].W)
    theta = np.diag(1 / box.variances)
    W = np.diag(box.variances)
    for nodes, block in zip(partition, blocks, strict=True):
        submatrix = np.ix_(nodes, nodes)
        theta[submatrix] = block.get_precision()
        W[submatrix] = block.W
    return make_symmetric_point(theta, W)


def _shrink_to_definite(point: Point) -> Point:
    """Shrink the edges of an unconverged Θ until it is positive definite."""
    theta = point.coef
    diagonal = point.coef.diagonal().copy()
    for factor in (0.999, 0.9, 0.5, 0.2, 0.0):
        theta = theta * factor
        np.fill_diagonal(theta, diagonal)
        if compute_log_det(theta) > -math.inf:
            break
    return Point(theta, point.dual)
