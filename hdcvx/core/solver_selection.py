"""Which solvers there are, and which of them take a problem."""

from collections.abc import Iterator

from hdcvx._utils.errors import SolverError
from hdcvx.core.model import Model
from hdcvx.core.registry import get_family
from hdcvx.core.solver import Solver

_REGISTERED: dict[str, Solver] = {}


def register_solver(solver: Solver) -> None:
    """Make a solver available as `solver=solver.name`. Its results get the same check.

    Args:
        solver: An instance of a subclass of `Solver`.

    Raises:
        TypeError: If `solver` is not a `Solver`.
        ValueError: If its name is that of a built-in solver.
    """
    if not isinstance(solver, Solver):
        raise TypeError(f"solver is a {type(solver).__name__}; pass an instance of a hd.Solver")
    if solver.name.lower() in ("auto", "native", "clarabel", "scs"):
        raise ValueError(f"the solver name {solver.name!r} is taken; give it another .name")
    _REGISTERED[solver.name.lower()] = solver


def _iter_auto_solvers(model: Model) -> Iterator[Solver]:
    family = get_family(model)
    yield from family.solvers
    yield from family.iter_generic_solvers()


def _find_named_solvers(model: Model, name: str) -> list[Solver]:
    family = get_family(model)
    if name in _REGISTERED:
        return [_REGISTERED[name]]
    if name not in ("clarabel", "scs"):
        own_solvers = [solver for solver in _iter_auto_solvers(model) if solver.name == name]
        if own_solvers or name == "native":
            return own_solvers
        import cvxpy as cp

        installed = [each.lower() for each in cp.installed_solvers()]
        if name not in installed:
            known = ["auto", "native", *(each.name for each in family.solvers), *_REGISTERED]
            choices = ", ".join(dict.fromkeys(known + installed))
            raise SolverError(f"solver {name!r} is unknown; choose from {choices}")
    return [family.make_conic_solver(name)]


def find_compatible_solvers(model: Model, solver: str | Solver) -> Iterator[Solver]:
    """The solvers that take the problem, best first. Raises, with the reasons, if none does."""
    if isinstance(solver, Solver):
        name = solver.name
        candidates = iter([solver])
    elif isinstance(solver, str):
        name = solver.lower()
        candidates = (
            _iter_auto_solvers(model) if name == "auto" else iter(_find_named_solvers(model, name))
        )
    else:
        raise TypeError(f"solver is a {type(solver).__name__}; pass a name such as 'auto'")
    reasons = []
    has_match = False
    for candidate in candidates:
        reason = candidate.declines(model)
        if reason is None:
            has_match = True
            yield candidate
        else:
            reasons.append(reason)
    if not has_match:
        reason_text = "; ".join(dict.fromkeys(reasons)) or "there is none for these terms"
        advice = "" if name == "auto" else "; solver='auto' picks one that can"
        raise SolverError(f"solver {name!r} cannot take this problem: {reason_text}{advice}")


def list_solver_names(model: Model) -> list[str]:
    """The distinct solvers that take the problem."""
    family = get_family(model)
    conic = [family.make_conic_solver(name) for name in ("clarabel", "scs")]
    own = [each for each in _iter_auto_solvers(model) if each.name not in ("clarabel", "scs")]
    names: list[str] = []
    for solver in [*own, *conic, *_REGISTERED.values()]:
        if solver.name not in names and solver.declines(model) is None:
            names.append(solver.name)
    return names


def explain_selection(model: Model) -> str:
    """Which solver `auto` picks, and why the others decline."""
    accepted: list[Solver] = []
    reasons: dict[str, dict[str, None]] = {}
    for solver in _iter_auto_solvers(model):
        reason = solver.declines(model)
        if reason is None:
            accepted.append(solver)
        # A specialised solver that ranks below the chosen one has no bearing on the choice.
        elif not accepted or solver.name in ("clarabel", "scs"):
            reasons.setdefault(reason, {})[solver.name] = None
    lines = ["No solver takes this problem."]
    if accepted:
        name = accepted[0].name
        lines = [f"auto picks {name}.", f"  {name} ({accepted[0].describe(model)}): chosen"]
        if others := dict.fromkeys(each.name for each in accepted if each.name != name):
            lines.append(f"  {', '.join(others)}: could also take it")
    for reason, names in reasons.items():
        lines.append(f"  a {' or '.join(names)} solver declines: {reason}")
    return "\n".join(lines)
