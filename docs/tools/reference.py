"""An MkDocs hook that fills the API reference from the docstrings.

On a page named `api*.md`, a line such as "- `triga.kernel`" becomes that name's signature and
docstring, followed by those of its members. "- `$ triga`" does the same for the command's help.
A field is described by a `#:` comment on its line, or by a string below it.
"""

import functools
import inspect
import pkgutil
import re
import sys
import textwrap

import typer

import triga
from triga import cli

ENTRY = re.compile(r"^- `(\$ )?(triga[\w.]*)`$", re.MULTILINE)
MADE_BY_TRIGA = {"Array", "Device", "Hardware", "Kernel", "Recording", "Result", "Task", "Trace"}
FIELD = re.compile(
    r'^ *(?:self\.)?([A-Za-z]\w*)(?::| =) .*?(?:  #: (.+)|\n *"""((?s:.+?))""")$', re.MULTILINE
)


def on_page_markdown(markdown, page, **_):
    return expand(markdown) if page.file.name.startswith("api") else markdown


def expand(markdown):
    def entry(match):
        if match[1]:
            return "\n\n".join(describe_command("triga", typer.main.get_command(cli.app))) + "\n"
        return "\n\n".join(describe(match[2], pkgutil.resolve_name(match[2]))) + "\n"

    return ENTRY.sub(entry, markdown)


def describe(name, value, level=3):
    """Yields paragraphs of Markdown. A name that nothing describes is an error."""
    if inspect.ismodule(value):
        summary, *rest = inspect.getdoc(value).split("\n\n")
        is_package = hasattr(value, "__path__")  # whose other paragraphs are a map of its source
        yield from [summary] if is_package else [summary, *rest]
        for key in sorted(value.__all__, key=str.lower):
            yield from describe(f"{name}.{key}", getattr(value, key))
        return

    is_class = inspect.isclass(value)
    is_core = level == 3 and name.split(".")[1] in triga.__all__
    label = name.replace("triga", "tg", 1) if is_core else ".".join(name.split(".")[-2:])
    yield f"{'#' * level} `{label}` {{#{name}}}"
    if inspect.isroutine(value) or (is_class and value.__name__ not in MADE_BY_TRIGA):
        yield signature(label, value)
    yield docstring(name, value)
    if is_class:
        yield from describe_members(name, value)


def describe_members(name, kind):
    ours = [base for base in kind.__mro__[::-1] if base.__module__.startswith("triga")]
    notes = {key: note for base in ours for key, note in notes_in(source_of(base)).items()}
    fields = [key for base in ours for key in inspect.get_annotations(base) if key[0] != "_"]
    members = {key for base in ours for key in vars(base) if key[0] != "_"}
    properties = sorted(key for key in members if inspect.isdatadescriptor(getattr(kind, key)))

    rows = []
    for key in dict.fromkeys([*fields, *notes, *properties]):
        note = notes.get(key) or ("" if key in fields else docstring(key, getattr(kind, key)))
        if not note and f"`{key}`" not in kind.__doc__:
            raise ValueError(f"{name}.{key} needs a `#:` comment")
        text = " ".join(note.split()).rstrip(".") or "See above"
        rows.append(f"| `{key}`{{#{name}.{key}}} | {text[0].upper()}{text[1:]}{units(kind, key)} |")
    if rows:
        yield "\n".join(["| Attribute | Meaning |", "|---|---|", *rows])
    for key in sorted(members - {*fields, *notes, *properties}):
        yield from describe(f"{name}.{key}", getattr(kind, key), level=4)


def units(kind, key):
    """Of an array in a solver's result, with its axes."""
    field = getattr(kind, "__dataclass_fields__", {}).get(key)
    if field is None or "units" not in field.metadata:
        return ""
    unit = "" if field.metadata["units"] == "1" else f", in {field.metadata['units']}"
    return f"{unit}: `[{', '.join(field.metadata['axes'])}]`"


def docstring(name, value):
    if type(value).__module__ == "typing":  # an annotation such as `tg.In` holds no docstring
        key = name.rpartition(".")[2]
        modules = (module for path, module in sys.modules.items() if path.startswith("triga."))
        homes = [module for module in modules if vars(module).get(key) is value]
        text = "".join(notes_in(inspect.getsource(home)).get(key, "") for home in homes)
    else:
        text = inspect.getdoc(value)
    if not text:
        raise ValueError(f"{name} needs a docstring")
    return text


def source_of(kind):
    """`inspect` cannot find a class that gives its public package as its module."""
    for path, module in list(sys.modules.items()):
        if path.startswith("triga.") and vars(module).get(kind.__name__) is kind:
            block = rf"^class {kind.__name__}\b.*?(?=^[^\s)]|\Z)"
            if found := re.search(block, inspect.getsource(module), re.MULTILINE | re.DOTALL):
                return found[0]
    return ""


@functools.cache
def notes_in(source):
    return {key: comment or string for key, comment, string in FIELD.findall(source)}


def signature(label, function):
    try:
        given = inspect.signature(function).parameters.values()
    except ValueError:  # an exception with no constructor of its own
        return ""
    bare = [each.replace(annotation=each.empty) for each in given if each.name != "self"]
    text = re.sub(r"<class 'numpy\.(\w+)'>", r"np.\1", str(inspect.Signature(bare)))
    return f"```py\n{textwrap.fill(label + text, 90, subsequent_indent='    ')}\n```"


def spelling(parameter):
    value = parameter.metavar or ""
    if parameter.param_type_name == "argument":
        return value or parameter.name.upper()
    return f"{', '.join([*parameter.opts, *parameter.secondary_opts])} {value}".strip()


def describe_command(name, command, shared=None):
    """A flag that is the same in several commands is described under the first of them."""
    shared = {} if shared is None else shared
    yield f"## `{name}` {{#{name.replace(' ', '-')}}}"
    yield inspect.cleandoc(command.help)

    rows, known = [], []
    for each in command.params:
        flag = f"`{spelling(each)}`"
        home = shared.setdefault((flag, each.help), name)
        if home == name:
            rows.append(f"| {flag} | {each.help} |")
        else:
            known.append(f"[{flag}](#{home.replace(' ', '-')})")
    if rows:
        yield "\n".join(["| Argument | Meaning |", "|---|---|", *rows])
    if known:
        yield f"It {'also ' if rows else ''}takes {', '.join(known)}."
    for key, each in getattr(command, "commands", {}).items():
        yield from describe_command(f"{name} {key}", each, shared)
