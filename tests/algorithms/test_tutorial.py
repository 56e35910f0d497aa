"""The course in examples/tutorial.py runs, and checks its own answers."""

import re
import runpy
from pathlib import Path

import pytest

import triga as tg
from tests.conftest import need_device

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    "name",
    [
        "cpu",
        pytest.param("opencl", marks=pytest.mark.slow),
        pytest.param("cuda", marks=pytest.mark.gpu),
        pytest.param("opencl-gpu", marks=pytest.mark.gpu),
    ],
)
def test_every_step_of_the_tutorial_prints_a_rate(name, capsys, pytestconfig):
    with tg.on(need_device(name, pytestconfig)):
        runpy.run_path(str(ROOT / "examples" / "tutorial.py"))["main"](10_007, 128)
    steps = re.findall(r"^(\d)\. .* [\d,.]+ G\w+/s$", capsys.readouterr().out, re.MULTILINE)
    assert "".join(steps) == "123344555555"
