"""The trend in carbon dioxide at Mauna Loa, from weekly readings with gaps.

The record is Keeling and Whorf's, as shipped with statsmodels. The yearly cycle is regressed out
first. A linear trend filter then dates the years in which the growth rate changed.
"""

import numpy as np
from statsmodels.datasets import co2

import hdcvx as hd
from problems._figures import save_figure


def main():
    weekly = co2.load_pandas().data["co2"].rename_axis("date")
    phase = 2 * np.pi * weekly.index.day_of_year.to_numpy() / 365.25
    cycle = np.column_stack([wave(k * phase) for k in (1, 2) for wave in (np.sin, np.cos)])
    detrended = (weekly - hd.trend_filter(weekly, 1e5).solve().coef).fillna(0)
    adjusted = weekly - cycle @ np.linalg.lstsq(cycle, detrended)[0]

    fit = hd.trend_filter(adjusted, lam=2e3).solve()
    print(fit)
    print(f"{weekly.isna().sum()} of {len(weekly)} weeks are missing, and the fit fills them in.")
    table = fit.segments().query("length > 52")
    years = (table["end"] - table["start"]).dt.days / 365.25
    table["ppm per year"] = (table["end value"] - table["start value"]) / years
    print(table.to_string(index=False, float_format="%.2f"))
    ax = fit.plot()
    ax.set_ylabel("CO₂ less its yearly cycle (ppm)")
    save_figure(ax, "co2_trend")
