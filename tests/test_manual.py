"""The README's example runs, and gives the right answer."""

import re
import runpy
from pathlib import Path

import pytest


def test_the_example_solves_laplaces_equation(tmp_path, capsys):
    readme = (Path(__file__).parents[1] / "README.md").read_text(encoding="utf-8")
    script = tmp_path / "example.py"
    script.write_text(re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1], encoding="utf-8")
    runpy.run_path(str(script))
    # With one side of four held at 1, symmetry puts the middle near a quarter.
    assert float(capsys.readouterr().out) == pytest.approx(0.25, abs=0.01)
