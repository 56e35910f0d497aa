"""The examples on the manual's page about the language run, and print what it says they do."""

import doctest
import re
from pathlib import Path

import triga as tg
from tests.compiler.support import define

PAGE = Path(__file__).parents[2] / "docs" / "language.md"
EXAMPLE = re.compile(r"```python\n(.*?)```\n(?:\n```text\n(.*?)```)?", re.DOTALL)


def test_the_examples(tmp_path, capsys):
    examples, names = EXAMPLE.findall(PAGE.read_text(encoding="utf-8")), {}
    assert len(examples) >= 8
    for number, (code, expected) in enumerate(examples):
        path = tmp_path / f"example{number}.py"
        try:
            names = define(path, code, names)
        except (tg.CompileError, IndexError, ValueError) as error:
            print(f"{type(error).__name__}: {error}".replace(str(path), "example.py"))
        printed = capsys.readouterr().out
        assert doctest.OutputChecker().check_output(expected, printed, doctest.ELLIPSIS), printed
