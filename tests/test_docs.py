import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for code in examples(page):
        exec(compile(code, page.name, "exec"), names)
    plt.close("all")


def test_ci_runs_the_readmes_test_command():
    command = re.search(r"^python3\S* -m venv .*pytest.*$", (ROOT / ".ci/run").read_text(), re.M)
    assert command.group() in (ROOT / "README.md").read_text(encoding="utf-8")
