"""Makes a failing program smaller, for as long as it fails in the same way."""

import ast


def shrink(text, fault, find, attempts):
    """Try at most so many changes, and keep those after which `find(text)` gives such a fault."""
    tree, size = ast.parse(text), None
    while size != (size := len(text)):
        for block, statement, replacement in _changes(tree.body):
            if statement not in block or attempts == 0:
                continue
            attempts -= 1
            before, at = list(block), block.index(statement)
            block[at : at + 1] = replacement or [ast.Pass()] * (len(block) == 1)
            found = _is_python(tree) and find(ast.unparse(tree))
            if found and found.kind == fault.kind:
                text, fault = ast.unparse(tree), found
            else:
                block[:] = before
    return ast.unparse(tree) + "\n", fault


def _is_python(tree):
    try:
        compile(ast.unparse(tree), "program", "exec")
    except SyntaxError:  # such as a `break` that has lost its loop
        return False
    return True


def _changes(block):
    """Last first: delete a statement, put its body in its place, or change something inside it."""
    for statement in block[::-1]:
        if isinstance(statement, ast.Pass | ast.Import | ast.ImportFrom) or _is_vital(statement):
            continue
        if getattr(statement, "name", None) != "kernel":
            yield block, statement, []
        inner = [getattr(statement, field, []) for field in ("body", "orelse")]
        if not (isinstance(statement, ast.FunctionDef) or _guards_a_position(statement)):
            yield from ((block, statement, each) for each in inner if each)
        for each in inner:
            if statement in block:
                yield from _changes(each)


def _guards_a_position(statement):
    return isinstance(statement, ast.If) and " best" in ast.unparse(statement.test)


def _is_vital(statement):
    """Whether it is part of the harness, or sees to it that a `while` loop ends."""
    match statement:
        case ast.FunctionDef(name="arguments") | ast.Assign([ast.Tuple([ast.Name("LAUNCH"), _])]):
            return True
        case ast.AugAssign(ast.Name(name)) | ast.If(ast.Compare(ast.Name(name), [ast.GtE()])):
            return name.startswith("turn")
    return False
