"""`python -m hdcvx`: solve each family with each solver, which also fills numba's cache."""

import sys

import hdcvx as hd
from hdcvx.core.solver_selection import list_solver_names
from hdcvx.examples import EXAMPLES, Sample, with_moderate_lam

ROW = "{:26}{:10}{:>16}{:>10}{:>9}  {}"


def main() -> int:
    """Print a row for each solve; fail if a gap misses the tolerance or two solvers disagree."""
    print("The first run compiles the kernels, and its times include that.\n")
    print(ROW.format("problem", "solver", "objective", "gap", "seconds", "status"))
    failures = 0
    for name, build in EXAMPLES.items():
        problem = with_moderate_lam(build(Sample.draw()))
        fits: list[hd.Solution] = []
        for solver in list_solver_names(problem):
            fit = problem.solve(solver)
            fits.append(fit)
            lower_bound = max(each.objective - each.gap for each in fits)
            upper_bound = min(each.objective for each in fits)
            status = (
                fit.status if lower_bound <= upper_bound + 1e-8 * abs(upper_bound) else "disagrees"
            )
            failures += status == "disagrees" or not fit.converged
            cells = f"{fit.objective:.9g}", f"{fit.gap:.1e}", f"{fit.time:.3f}"
            print(ROW.format(name, solver, *cells, status), flush=True)
    print(f"\n{failures} solves failed." if failures else "\nEvery solver converges and agrees.")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
