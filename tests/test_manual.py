"""The manual's examples run, and print what it says they do. `make docs` checks its links."""

import doctest
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
EXAMPLE = re.compile(r"```python\n(.*?)```\n(?:\n```text\n(.*?)```)?", re.DOTALL)
HAVE_OWN_TESTS = {"index.md", "architecture.md"}


def examples(page):
    """Each block of Python, with the block of text that follows it, if any."""
    return EXAMPLE.findall(page.read_text(encoding="utf-8"))


@pytest.fixture
def run_examples(tmp_path, monkeypatch, capsys):
    """Runs a page's examples in order, beside a copy of `examples`, and gives their globals."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)

    def run(page):
        names = {"__name__": "example"}
        for number, (code, expected) in enumerate(examples(page)):
            path = tmp_path / f"example{number}.py"
            path.write_text(code, encoding="utf-8")
            capsys.readouterr()
            try:
                exec(compile(code, str(path), "exec"), names)
            except Exception as error:
                if not expected.startswith(type(error).__name__):
                    raise
                print(f"{type(error).__name__}: {error}")
            if expected:
                printed = re.sub(r'[^" ]*example\d+\.py', "example.py", capsys.readouterr().out)
                flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
                assert doctest.OutputChecker().check_output(expected, printed, flags), printed
        return names

    return run


@pytest.mark.parametrize(
    "page",
    [p for p in sorted(DOCS.glob("*.md")) if examples(p) and p.name not in HAVE_OWN_TESTS],
    ids=lambda page: page.name,
)
def test_the_examples_run(run_examples, page):
    assert [name for name in run_examples(page) if not name.startswith("__")]


def test_the_readme_solves_laplaces_equation(run_examples, capsys):
    run_examples(ROOT / "README.md")
    # With one side of four held at 1, symmetry puts the middle near a quarter.
    assert float(capsys.readouterr().out) == pytest.approx(0.25, abs=0.01)


def test_the_tutorial_draws_its_pictures(run_examples):
    run_examples(DOCS / "index.md")
    for name in "ripple.png", "slope.png", "focus.png":
        assert_alike(name, DOCS / "pictures" / name)


def test_the_tutorial_runs_on_two_ranks(mpiexec, tmp_path):
    (code,) = [code for code, _ in examples(DOCS / "index.md") if "mpi.Grid" in code]
    (tmp_path / "ranks.py").write_text(f"import os\nos.chdir({str(tmp_path)!r})\n{code}")
    job = mpiexec(2, tmp_path / "ranks.py")
    assert (job.returncode, job.stderr) == (0, "")
    for name in "rank0.png", "rank1.png":
        assert_alike(tmp_path / name, DOCS / "pictures" / name)


def assert_alike(*paths):
    """The manual's pictures have fewer colours."""
    drawn, shown = (np.asarray(Image.open(path).convert("RGB"), float) for path in paths)
    np.testing.assert_allclose(drawn, shown, atol=12)


def test_the_architecture_shows_the_real_ir(run_examples):
    page = DOCS / "architecture.md"
    names, text = run_examples(page), page.read_text(encoding="utf-8")
    assert names["translated"].strip() in text
    assert names["lowered"].strip() in text


def links(page):
    return re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8"))


def test_the_gallery_has_every_example():
    shown = {(DOCS / name).resolve() for name, _ in links(DOCS / "gallery.md")}
    kinds = {".py", ".nml", ".toml", ".csv", ".c", ".f90"}
    files = {path for path in (ROOT / "examples").resolve().rglob("*") if path.suffix in kinds}
    assert {path for path in files if "build" not in path.parts} - shown == set()


def test_the_readmes_links_lead_somewhere():
    """It is no page of the site."""
    for name, anchor in links(ROOT / "README.md"):
        assert (ROOT / name).exists()
        assert not anchor, "nothing would check it"
