"""Inlining `perspective`, `suppfunc` and `partial_optimize`, which hide their own variables."""

from collections.abc import Sequence

from hdcvx._utils.types import Constraint, Expression, Node
from hdcvx.symbolic.expressions import get_domain, substitute

_PERSPECTIVES = ("perspective", "PerspectiveAtom")
_EXPANDED_ATOMS = (*_PERSPECTIVES, "SuppFuncAtom", "PartialProblem")


def expand_atoms(
    roots: Sequence[Node], nodes: Sequence[Node]
) -> tuple[list[Node], list[tuple[Expression, Expression]]] | None:
    """Equivalent roots followed by new constraints, and each atom with its replacement.

    `nodes` are those of `roots`. It returns None if there is no such atom among them.
    """
    if not any(type(node).__name__ in _EXPANDED_ATOMS for node in nodes):
        return None
    constraints: list[Constraint] = []
    expansions: dict[int, tuple[Expression, Expression]] = {}

    def expand(node: Node) -> Node:
        kind = type(node).__name__
        if kind not in _EXPANDED_ATOMS:
            args = [expand(arg) for arg in node.args]
            is_same = all(new is old for new, old in zip(args, node.args, strict=True))
            return node if is_same else node.copy(args)
        if id(node) not in expansions:
            inline = _inline_partial_problem if kind == "PartialProblem" else _inline_cone_form
            replacement, added = inline(node)
            constraints.extend([expand(each) for each in added])
            expansions[id(node)] = node, expand(replacement)
        return expansions[id(node)][1]

    expanded = [expand(root) for root in roots]
    return [*expanded, *constraints], list(expansions.values())


def _inline_cone_form(node: Expression) -> tuple[Expression, list[Constraint]]:
    import cvxpy as cp
    from cvxpy.reductions.dcp2cone.dcp2cone import Dcp2Cone
    from cvxpy.reductions.solvers.conic_solvers.scs_conif import SCS
    from cvxpy.utilities.solver_context import SolverInfo

    is_perspective = type(node).__name__ in _PERSPECTIVES
    if is_perspective and node.f.parameters():
        raise ValueError(
            "the function inside cvxpy's perspective has a Parameter, which is not supported; "
            "use its value, or write the term with quad_over_lin or rel_entr"
        )
    # The context fixes the cones in which a support function's set is written.
    context = SolverInfo(
        cp.SCS,
        frozenset(SCS.SUPPORTED_CONSTRAINTS),
        psd_triangle_kind=SCS.PSD_TRIANGLE_KIND,
        psd_sqrt2_scaling=SCS.PSD_SQRT2_SCALING,
    )
    reduction = Dcp2Cone(solver_context=None if is_perspective else context)
    bound, constraints = reduction.canonicalize_tree(node, False)
    return _keep_sign(bound, node), constraints


def _inline_partial_problem(node: Expression) -> tuple[Expression, list[Constraint]]:
    """By cvxpy's convexity rules, the inner variables can be optimised with the outer ones."""
    import cvxpy as cp

    (problem,) = node.args
    replacements = {id(parameter): parameter for parameter in problem.parameters()}
    for variable in node.opt_vars:
        attributes = {key: value for key, value in variable.attributes.items() if value}
        replacements[id(variable)] = cp.Variable(variable.shape, **attributes)
    objective = substitute(problem.objective.expr, replacements)
    constraints = [substitute(each, replacements) for each in problem.constraints]
    return objective, constraints + get_domain([objective])


def _keep_sign(replacement: Expression, node: Expression) -> Expression:
    from cvxpy.atoms.affine.wraps import nonneg_wrap, nonpos_wrap

    if node.is_nonneg():
        return nonneg_wrap(replacement)
    return nonpos_wrap(replacement) if node.is_nonpos() else replacement
