"""When no linear model is true, least squares still comes close to the best one.

Over all coefficients its risk exceeds the oracle's by σ²·rank(X)/n. Over the ℓ1 ball the excess is
at most 4σ√(2 log(2p)/n), even with far more columns than rows (Rigollet, 2020, lecture 8).
"""

import numpy as np

import hdcvx as hd
from problems._figures import save_figure
from problems._simulation import check_claim, create_panels, normalize_columns

N = 200
SIGMA = 0.5
REPEATS = 100


def simulate_risks(rng, p, radius):
    """The oracle's error, and the risk with its standard error, when p cosines fit a step."""
    x = (np.arange(N) + 0.5) / N
    mean = np.where(x < 0.4, 1.0, -0.5)
    # Past n columns, further frequencies are fitted in between the whole ones.
    X = normalize_columns(np.cos(np.pi * np.outer(x, np.arange(p) * min(1, N / p))))

    def get_error(y):
        return np.mean(
            (hd.least_squares(X, y, radius, intercept=False).solve().predict() - mean) ** 2
        )

    losses = [get_error(mean + SIGMA * rng.normal(size=N)) for _ in range(REPEATS)]
    return get_error(mean), np.mean(losses), np.std(losses) / np.sqrt(REPEATS)


def main():
    rng = np.random.default_rng(0)
    widths = np.array([2, 4, 8, 16, 32, 64, 128])
    ball_widths = np.array([2, 8, 32, 128, 512, 2048])
    free = np.array([simulate_risks(rng, p, None) for p in widths]).T
    ball = np.array([simulate_risks(rng, p, 1.0) for p in ball_widths]).T
    free_bound = free[0] + SIGMA**2 * widths / N
    ball_bound = ball[0] + 4 * SIGMA * np.sqrt(2 * np.log(2 * ball_widths) / N)

    left, right = create_panels(2)
    for ax, p, (oracle, risk, _), bound, title in (
        (left, widths, free, free_bound, "All coefficients"),
        (right, ball_widths, ball, ball_bound, "The unit ℓ1 ball"),
    ):
        ax.semilogx(p, bound, "--", color="C3", label="oracle inequality")
        ax.semilogx(p, risk, "o", label="least squares")
        ax.semilogx(p, oracle, color="0.4", label="oracle")
        ax.set(xlabel="cosines, p", ylabel="mean squared error", title=title, ylim=(0, None))
        ax.legend()
    save_figure(left, "oracle_inequalities")

    check_claim(min(free[0].min(), ball[0].min()) > 1e-4, "every model is misspecified")
    check_claim(np.all(np.abs(free[1] - free_bound) < 3.5 * free[2]), "the excess risk is σ²p/n")
    check_claim(
        np.all((ball[0] < ball[1]) & (ball[1] < ball_bound)), "the ℓ1 ball's inequality holds"
    )
    check_claim((ball[1] - ball[0])[-1] < 0.1 * SIGMA**2, "its excess stays small at p = 10n")
