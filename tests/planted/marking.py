"""Makes a planted bug report that it has run.

A refactoring can leave a bug's text in place but move the work elsewhere, and the simulator can
stop reaching it. Without the report, either would look like a fault of the checker.
"""

import ast

MARK = "__planted_bug_ran__"
"""The built-in function that marked code calls. It must return None."""


def marked(source, mutated):
    """Return `mutated`, with a call of `MARK` where it first differs from `source`."""
    tree = ast.parse(mutated)
    if not _mark(ast.parse(source), tree):
        raise LookupError("the bug changes no statement and no expression")
    return ast.unparse(tree)


def _mark(before, after):
    """Mark the innermost expression or statement of `after` that has the first difference.

    Return False if there is none, as when only an operator differs. The caller then marks `after`.
    """
    if type(before) is not type(after):
        return False
    for field, new in ast.iter_fields(after):
        old = getattr(before, field)
        if _dump(old) == _dump(new):
            continue
        if isinstance(new, list):
            return _mark_in_list(old, new)
        if isinstance(new, ast.AST) and _mark(old, new):
            return True
        if _is_value(new):
            setattr(after, field, _after_mark(new))
        return _is_value(new)
    return False


def _mark_in_list(old, new):
    pairs = enumerate(zip(old, new, strict=False))
    at = next((i for i, (a, b) in pairs if _dump(a) != _dump(b)), min(len(old), len(new)))
    if len(old) == len(new) and _mark(old[at], new[at]):
        return True
    if isinstance((new or old)[0], ast.stmt):
        new.insert(at, ast.Expr(_call()))
    elif at < len(new) and _is_value(new[at]):
        new[at] = _after_mark(new[at])
    else:
        return False
    return True


def _is_value(node):
    """Whether it is an expression that is evaluated, rather than assigned to or deleted."""
    return isinstance(node, ast.expr) and isinstance(getattr(node, "ctx", ast.Load()), ast.Load)


def _after_mark(expression):
    return ast.BoolOp(ast.Or(), [_call(), expression])


def _call():
    return ast.Call(ast.Name(MARK), [], [])


def _dump(value):
    if isinstance(value, list):
        return [_dump(item) for item in value]
    return ast.dump(value) if isinstance(value, ast.AST) else value
