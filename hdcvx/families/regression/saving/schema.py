"""The fields of a saved fit. docs/saving.md describes them."""

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.families.regression.saving.archive import (
    PathLike,
    make_damage_error,
    read_archive,
    write_archive,
)
from hdcvx.families.regression.saving.labels import (
    Json,
    decode_columns,
    decode_labels,
    encode_columns,
    encode_labels,
)
from hdcvx.families.regression.saving.predictor import CUSTOM_LOSS, Predictor
from hdcvx.families.regression.survival.baseline import BaselineHazard
from hdcvx.losses.named import NAMED_LOSSES

_BASELINE_FIELDS = ("times", "log_cumulative_hazard", "strata")


def save_predictor(predictor: Predictor, path: PathLike) -> None:
    """Write `predictor` to `path`, atomically."""
    arrays = {"coef": predictor.coef, "intercept": np.asarray(predictor.intercept)}
    label_lists = {"output_labels": predictor.output_labels}
    if predictor.classes is not None and predictor.classes.dtype.kind in "OT":
        label_lists["classes"] = tuple(predictor.classes)
    elif predictor.classes is not None:
        arrays["classes"] = predictor.classes
    if (baseline := predictor.baseline_hazard) is not None:
        arrays |= {f"baseline_{name}": getattr(baseline, name) for name in _BASELINE_FIELDS}
        label_lists["stratum_labels"] = baseline.stratum_labels
    metadata = {
        "name": predictor.name,
        "loss": predictor.loss,
        "lam": predictor.lam,
        "status": predictor.status,
        "has_offset": predictor.has_offset,
        "columns": encode_columns(predictor.labels),
        **{key: encode_labels(each) for key, each in label_lists.items() if each is not None},
        "arrays": sorted(arrays),
    }
    write_archive(path, metadata, arrays)


def load(path: PathLike) -> Predictor:
    """Read a regression fit that `fit.save` wrote. It runs no code from the file.

    Args:
        path: The file.

    Returns:
        A predictor whose `predict` and related methods return what the fit's do.

    Raises:
        FileNotFoundError: If `path` does not exist.
        ValueError: If the file is damaged, is not a saved fit, or is from a newer hdcvx.

    Example:
        >>> import tempfile
        >>> import hdcvx as hd
        >>> fit = hd.lasso([[1, 1], [1, -1], [-1, 1], [-1, -1]], [4, 2, -2, -4], 1.5).solve()
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     fit.save(f"{directory}/fit.npz")
        ...     hd.load(f"{directory}/fit.npz").predict([[2, 0]]).round(3).tolist()
        [3.0]
    """
    metadata, arrays = read_archive(path)
    try:
        if sorted(arrays) != metadata["arrays"]:
            raise ValueError(f"it has the arrays {sorted(arrays)}, not {metadata['arrays']}")
        predictor = _decode_predictor(metadata, arrays)
        _check_consistency(predictor)
    except (LookupError, TypeError, ValueError, ArithmeticError) as error:
        raise make_damage_error(path, error) from error
    if predictor.loss not in (*NAMED_LOSSES, "multinomial", CUSTOM_LOSS):
        raise ValueError(f"the saved loss {predictor.loss!r} is unknown here; upgrade hdcvx")
    return predictor


def _decode_predictor(metadata: Json, arrays: dict[str, Array]) -> Predictor:
    label_lists = {
        key: decode_labels(metadata[key])
        for key in ("output_labels", "classes", "stratum_labels")
        if key in metadata
    }
    classes = arrays.get("classes")
    if "classes" in label_lists:
        classes = np.fromiter(label_lists["classes"], object)
    baseline = None
    if metadata["loss"] == "cox":
        times, log_hazards, strata = (arrays[f"baseline_{name}"] for name in _BASELINE_FIELDS)
        baseline = BaselineHazard(times, log_hazards, strata, label_lists.get("stratum_labels"))
    intercept = arrays["intercept"]
    return Predictor(
        name=str(metadata["name"]),
        loss=str(metadata["loss"]),
        lam=float(metadata["lam"]),
        status=str(metadata["status"]),
        coef=arrays["coef"],
        intercept=intercept if intercept.ndim else float(intercept),
        has_offset=bool(metadata["has_offset"]),
        labels=decode_columns(metadata["columns"]),
        output_labels=label_lists.get("output_labels"),
        classes=classes,
        baseline_hazard=baseline,
    )


def _check_consistency(predictor: Predictor) -> None:
    coef = predictor.coef
    if coef.ndim not in (1, 2) or np.shape(predictor.intercept) != coef.shape[1:]:
        raise ValueError(f"intercept does not match the shape {coef.shape} of coef")
    if not (np.isfinite(coef).all() and np.isfinite(predictor.intercept).all()):
        raise ValueError("coef or intercept is not finite")
    output_count = coef.shape[1] if coef.ndim == 2 else 2
    expected_counts = {"labels": len(coef), "output_labels": output_count, "classes": output_count}
    for name, count in expected_counts.items():
        if (labels := getattr(predictor, name)) is not None and len(labels) != count:
            raise ValueError(f"{name} has {len(labels)} entries, but coef has shape {coef.shape}")
