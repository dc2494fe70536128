import importlib

import pytest

from hdcvx.__main__ import main as self_check
from problems import list_modules


@pytest.mark.parametrize("name", list_modules("problems"))
def test_worked_problem_runs_and_draws(name, tmp_path, monkeypatch):
    monkeypatch.setenv("HDCVX_FIGURES", str(tmp_path))
    importlib.import_module(f"problems.{name}").main()
    assert list(tmp_path.glob("*.png"))


def test_self_check_passes(capsys):
    assert self_check() == 0
    assert "graphical lasso" in capsys.readouterr().out
