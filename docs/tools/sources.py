"""An MkDocs hook that lets a page link to a file outside `docs`, such as `../examples/heat.py`.

In the repository such a link leads to the file. In the site it leads to a page that shows the file.
"""

import re
from pathlib import Path

from mkdocs.structure.files import File, InclusionLevel

ROOT = Path(__file__).parents[2]
OUTWARD_LINK = re.compile(r"\]\(\.\./([^)#]+)")
LANGUAGES = {".py": "python", ".c": "c", ".f90": "fortran", ".nml": "fortran", ".toml": "toml"}


def address(path):
    return path if path.endswith(".md") else f"source/{path}.md"


def page_of(path):
    text = (ROOT / path).read_text(encoding="utf-8")
    if path.endswith(".md"):
        return text.replace("](docs/", "](")
    language = LANGUAGES.get(Path(path).suffix, "text")
    return f"---\nsearch: {{exclude: true}}\n---\n# {path}\n\n````{language}\n{text}````\n"


def on_files(files, config):
    pages = files.documentation_pages()
    linked = {path for page in pages for path in OUTWARD_LINK.findall(page.content_string)}
    for path in sorted(linked):
        if (ROOT / path).is_file():  # MkDocs reports the others as broken links
            page = File.generated(config, address(path), content=page_of(path))
            page.inclusion = InclusionLevel.NOT_IN_NAV
            files.append(page)


def on_page_markdown(markdown, page, **_):
    if page.file.generated_by:
        return markdown
    return OUTWARD_LINK.sub(lambda link: f"]({address(link[1])}", markdown)
