"""Saves the figures of the worked problems."""

import os
from pathlib import Path


def save_figure(ax, name):
    """Write the figure of `ax` to $HDCVX_FIGURES, by default .figures/, and close it."""
    import matplotlib.pyplot as plt

    output_directory = Path(os.environ.get("HDCVX_FIGURES", ".figures"))
    output_directory.mkdir(parents=True, exist_ok=True)
    ax.figure.savefig(output_directory / f"{name}.png", dpi=90)
    plt.close(ax.figure)
    print(f"figure: {output_directory / name}.png")
