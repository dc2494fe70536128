"""Saved fits predict exactly as the fits do, and invalid files are refused."""

import datetime
import decimal
import json
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hdcvx as hd
from hdcvx.losses.named import NAMED_LOSSES

RNG = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "age": RNG.normal(size=60),
        "site": pd.Categorical(RNG.choice(["b", "a", "ç"], 60)),
        7: pd.cut(RNG.random(60), [0, 0.5, 1]),
    }
)
Y = np.exp(X.age / 2 + (X.site == "a") + RNG.normal(size=60) / 3)
OFFSET = RNG.random(60)
RESPONSES = {
    "logistic": Y.gt(1.5).map({True: "yes", False: "no"}),
    "hinge": Y > 1.5,
    "cox": np.column_stack([Y, OFFSET > 0.2]),
    "multinomial": np.digitize(Y, [1, 2]),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.npz"


def reload_fit(fit, path):
    fit.save(path)
    return hd.load(path)


def edit_metadata(path, **changes):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members["metadata.json"] = json.dumps(json.loads(members["metadata.json"]) | changes)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


@pytest.mark.parametrize("loss", [*NAMED_LOSSES, "multinomial"])
def test_every_loss_predicts_exactly(loss, path):
    fit = hd.lasso(X, RESPONSES.get(loss, Y), 0.02, loss=loss, offset=OFFSET).solve()
    loaded = reload_fit(fit, path)
    rows = X[[7, "site", "age"]]
    assert_array_equal(loaded.predict(rows, offset=OFFSET), fit.predict(rows, offset=OFFSET))
    assert loaded.to_frame().equals(fit.to_frame())
    assert (loaded.loss, loaded.lam) == (loss, 0.02)
    if fit.classes is not None:
        expected = fit.predict_class(rows, offset=OFFSET)
        assert_array_equal(loaded.predict_class(rows, offset=OFFSET), expected, strict=True)
    with pytest.raises(ValueError, match="offset"):
        loaded.predict(rows)
    with pytest.raises(ValueError, match="unseen levels"):
        loaded.predict(rows.assign(site="z"), offset=OFFSET)


def test_several_responses_and_reference_levels(path):
    responses = pd.DataFrame({"u": Y, "v": OFFSET})
    for problem in (hd.group_lasso(X, responses, 0.01), hd.least_squares(X, Y)):
        fit = problem.solve()
        loaded = reload_fit(fit, path)
        assert_array_equal(loaded.predict(X), fit.predict(X))
        assert loaded.to_frame().equals(fit.to_frame().drop(columns="std_error", errors="ignore"))


def test_survival_curves_with_strata(path):
    strata = np.where(np.arange(60) % 2, "odd", "even")
    fit = hd.lasso(X, RESPONSES["cox"], 0.02, loss=hd.losses.Cox(strata=strata)).solve()
    expected = fit.predict_survival(X, [1, 2], strata=strata)
    assert_array_equal(reload_fit(fit, path).predict_survival(X, [1, 2], strata=strata), expected)


def test_labels_keep_their_types(path):
    labels = ["1", 1, 2.5, None, ("a", 2), b"x", decimal.Decimal("0.1"), datetime.date(2024, 1, 2)]
    labels += [pd.Timestamp("2024-01-03", tz="UTC"), pd.Period("2024-05"), pd.Timedelta("1h")]
    table = pd.DataFrame(np.eye(11), columns=pd.Index(labels, dtype=object))
    loaded = reload_fit(hd.lasso(table, np.arange(11), 0.01).solve(), path)
    assert [(type(each), each) for each in loaded.labels] == [(type(each), each) for each in labels]
    with pytest.raises(TypeError, match="frozenset"):
        hd.lasso(table.rename(columns={"1": frozenset()}), np.arange(11), 1).solve().save(path)


def test_file_size_does_not_depend_on_the_rows(path):
    rows = np.random.default_rng(1).normal(size=(5000, 3))
    hd.lasso(rows, rows[:, 0], 0.1).solve().save(path)
    assert path.stat().st_size < 1000
    with np.load(path, allow_pickle=False) as archive:
        assert sorted(archive) == ["coef", "intercept", "metadata.json"]


def test_user_loss_is_saved_unless_it_has_its_own_mean(path):
    class Quadratic(hd.losses.Loss):
        def cvxpy(self, eta, y):
            return (eta - y) ** 2

    class Doubled(Quadratic):
        def mean(self, eta):
            return 2 * eta

    fit = hd.lasso(X, Y, 0.1, loss=Quadratic()).solve()
    assert_array_equal(reload_fit(fit, path).predict(X), fit.predict(X))
    with pytest.raises(TypeError, match="Doubled defines its own mean"):
        hd.lasso(X, Y, 0.1, loss=Doubled()).solve().save(path)


def test_failed_write_keeps_the_old_file(path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError("disk full")

    hd.lasso(X, Y, 0.1).solve().save(path)
    fit = hd.lasso(X, Y, 0.2).solve()
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="disk full"):
        fit.save(path)
    assert hd.load(path).lam == 0.1
    assert list(path.parent.iterdir()) == [path]


def test_damage_never_changes_a_prediction(path):
    fit = hd.lasso(X, RESPONSES["hinge"], 0.02, loss="logistic").solve()
    fit.save(path)
    content = path.read_bytes()
    for index in range(2, len(content), 3):
        path.write_bytes(content[:index])
        with pytest.raises(ValueError, match="is damaged"):
            hd.load(path)
        path.write_bytes(content[:index] + bytes([content[index] ^ 9]) + content[index + 1 :])
        try:
            loaded = hd.load(path)
        except ValueError as error:
            assert "is damaged" in str(error) or "not a saved fit" in str(error)
        else:  # The byte was in a field that ZIP readers ignore, such as a date.
            assert_array_equal(loaded.coef, fit.coef)
            assert (loaded.intercept, loaded.labels) == (fit.intercept, fit.problem.data.labels)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 2}, "version 2.*upgrade hdcvx"),
        ({"loss": "future"}, "upgrade hdcvx"),
        ({"format": "other"}, "not a saved fit"),
        ({"columns": {"names": ["a"], "categorical": [], "multi_index_names": None}}, "damaged"),
        ({"columns": 3}, "damaged"),
    ],
)
def test_invalid_metadata_is_refused(path, changes, message):
    hd.lasso(X, Y, 0.1).solve().save(path)
    edit_metadata(path, **changes)
    with pytest.raises(ValueError, match=message):
        hd.load(path)


def test_foreign_files_are_refused(path):
    np.savez(path, coef=np.ones(3))
    for content in (path.read_bytes(), pickle.dumps([1]), b""):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a saved fit"):
            hd.load(path)


def test_version_1_file_still_loads():
    """The file holds a logistic fit whose cell probabilities are 1/4 at "a" and 3/4 at "b"."""
    loaded = hd.load(Path(__file__).with_name("predictor_v1.npz"))
    rows = pd.DataFrame({"dose": [0.0, 0.0], "site": ["a", "b"]})
    assert_allclose(loaded.predict(rows), [0.25, 0.75], atol=1e-4)
    assert loaded.predict_class(rows).tolist() == ["no", "yes"]
