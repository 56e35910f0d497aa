"""Triga, installed as users install it, runs the README's first example outside the checkout."""

import os
import re
import shutil
import site
import subprocess
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
OFFLINE = "--no-index", "--no-deps", "--no-build-isolation"


def run(*command, cwd):
    hidden = ("PYTHONPATH", "TRIGA_DEVICES", "GIT_")
    env = {name: value for name, value in os.environ.items() if not name.startswith(hidden)}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The package as it stands, committed or not."""
    folder = tmp_path_factory.mktemp("repository")
    shutil.copytree(ROOT / "src", folder / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    git = "git -c user.name=Triga -c user.email=triga@example.org -c commit.gpgsign=false".split()
    for words in ("init", "add .", "commit --no-verify --message=Copy"):
        run(*git, *words.split(), cwd=folder)
    return folder


def files_in(package):
    found = (path for path in package.rglob("*.*") if "__pycache__" not in path.parts)
    return {path.relative_to(package) for path in found}


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.parametrize("is_offline", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_the_first_example_runs(repository, source, is_offline, tmp_path):
    """Offline it borrows this environment's packages. Otherwise it has only those it asks for."""
    pytest.importorskip("hatchling")
    venv.create(home := tmp_path / "venv", symlinks=True, with_pip=not is_offline)
    python, (packages,) = home / "bin/python", home.glob("lib/*/site-packages")
    if is_offline:
        (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))

    def pip(verb, *arguments):
        run(python, "-m", "pip", verb, *(OFFLINE if is_offline else ()), *arguments, cwd=tmp_path)

    wanted = f"git+{repository.as_uri()}"
    if source == "wheel":
        pip("wheel", "--no-deps", repository)
        (wanted,) = tmp_path.glob("triga-*-py3-none-any.whl")
    pip("install", "--ignore-installed", "--no-compile", wanted)
    assert files_in(packages / "triga") == files_in(repository / "src/triga")

    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.S)[1]
    (tmp_path / "first.py").write_text(f"{example}\nprint(tg.__file__)")
    (tmp_path / "plain.py").write_text(re.sub(r"(?m)^@tg.kernel.*", "", example))
    result, origin = run(python, "first.py", cwd=tmp_path).splitlines()
    assert Path(origin).is_relative_to(packages)
    assert float(result) == pytest.approx(float(run(python, "plain.py", cwd=tmp_path)))
    assert "cpu" in run(home / "bin/triga", "devices", cwd=tmp_path)
