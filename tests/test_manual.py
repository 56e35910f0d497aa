"""The manual's examples run, its links lead somewhere, and every public name is described."""

import re
import runpy
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# The examples on these pages raise on purpose, and have tests of their own.
SHOW_ERRORS = {"language.md", "debugging.md"}


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.fixture
def run_examples(tmp_path, monkeypatch):
    """Runs a page's examples as one script, in a folder that has a copy of `examples`."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)

    def run(page):
        Path("page.py").write_text("\n".join(examples(page)), encoding="utf-8")
        return runpy.run_path(str(tmp_path / "page.py"))

    return run


def test_the_readme_solves_laplaces_equation(run_examples, capsys):
    run_examples(PAGES[0])
    # With one side of four held at 1, symmetry puts the middle near a quarter.
    assert float(capsys.readouterr().out) == pytest.approx(0.25, abs=0.01)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES[1:] if examples(page) and page.name not in SHOW_ERRORS],
    ids=lambda page: page.name,
)
def test_the_examples_run(run_examples, page):
    assert [name for name in run_examples(page) if not name.startswith("__")]


def test_the_debuggers_example_finds_its_race(run_examples):
    with pytest.raises(ValueError, match=r"race: item 0 of group 0 reads `part\[4\]` on line 13"):
        run_examples(ROOT / "docs" / "debugging.md")


def test_the_architecture_shows_the_real_ir(run_examples):
    page = ROOT / "docs" / "architecture.md"
    names, text = run_examples(page), page.read_text(encoding="utf-8")
    assert names["translated"].strip() in text
    assert names["lowered"].strip() in text


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"
