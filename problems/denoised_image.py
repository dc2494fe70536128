"""Denoising a photograph and filling in its missing pixels, by total variation.

The image is scikit-image's cameraman. Cross-validation on interleaved pixels chooses λ without
seeing the clean image, and the fit is kept within the range of a pixel.
"""

import numpy as np
from skimage.data import camera

import hdcvx as hd
from problems._figures import save_figure


def main():
    clean = camera().reshape(128, 4, 128, 4).mean(axis=(1, 3)) / 255
    rng = np.random.default_rng(0)
    noisy = clean + 0.1 * rng.normal(size=clean.shape)
    noisy[rng.random(clean.shape) < 0.05] = np.nan

    problem = hd.fused_lasso(noisy)
    problem = problem.subject_to(problem.variable >= 0, problem.variable <= 1)
    fit = problem.cross_validate(cv=5, lams=np.geomspace(0.5, 0.02, 10)).best
    print(fit)
    for name, image in (("noisy", noisy), ("fitted", fit.coef)):
        print(f"RMS error of the {name} image: {np.sqrt(np.nanmean((image - clean) ** 2)):.3f}")
    save_figure(fit.plot(), "denoised_image")
