"""The mutants of a session's deadlines. They are derived from the syntax trees of all functions
that return or yield a `Deadline`, so that no part and no branch can be forgotten."""

import ast
import copy

from tests.mutants.mutant import ROOT, Mutant

FOLDER = "actors/session"
RETURN_TYPES = ("Deadline", "Iterator[Deadline]")
HARMLESS = {
    ("session.py", "always `self.readers_if_any`"): "It only skips a part that is empty.",
    ("session.py", "always `self.optional_parts`"): "It only skips parts that are empty.",
    ("turn_queue.py", "without `turn is None`"): "No agent has a turn then. It is there for mypy.",
}
"""The changes that no test could notice, each with the reason."""
CATCHER = "tests/session/test_deadline.py tests/session/test_durable_deadlines.py"


def deadlines():
    return [
        mutant
        for file in sorted((ROOT / FOLDER).rglob("*.py"))
        for mutant in derive(str(file.relative_to(ROOT)), file.read_text())
    ]


def derive(path, source):
    file = path.rpartition("/")[2]
    for function in ast.walk(ast.parse(source)):
        if (returns := getattr(function, "returns", None)) and ast.unparse(returns) in RETURN_TYPES:
            old = ast.get_source_segment(source, function)
            changes = [change for node in ast.walk(function) for change in _changes(node)]
            for node, replacement, words in sorted(changes, key=lambda change: change[0].lineno):
                if (file, words) not in HARMLESS:
                    name = f"{file}:{node.lineno}, {words}"
                    new = _replaced(function, node, replacement)
                    yield Mutant("deadline", name, path, old, new, CATCHER)


def _changes(node):
    """Gives a node, what takes its place, and the same in words."""
    match node:
        case ast.If(test=test) | ast.IfExp(test=test) | ast.While(test=test):
            yield from _forced(test)
        case ast.comprehension(ifs=tests):
            for test in tests:
                yield from _forced(test)
        case ast.Match():
            raise NotImplementedError("a deadline depends on a `match`; derive mutants of it here")
        case ast.BoolOp(values=parts):
            for part, rest in _each_without(parts):
                fewer = ast.BoolOp(node.op, rest) if len(rest) > 1 else rest[0]
                yield node, fewer, f"without `{ast.unparse(part)}`"
        case ast.Compare(comparators=[ast.Tuple(elts=parts) as choices]):
            for part, rest in _each_without(parts):
                yield choices, ast.Tuple(rest), f"without {ast.unparse(part)}"
        case ast.Call(func=ast.Name(id="max" | "min"), args=[_, _, *_] as parts):
            for part in parts:
                yield node, part, f"only `{ast.unparse(part)}`"
        case ast.Yield(value=value) | ast.YieldFrom(value=value):
            yield node, ast.YieldFrom(ast.Tuple([])), f"no {_cause(value)}"
        case ast.Return(value=ast.Tuple(elts=[when, *_]) as value):
            yield when, ast.parse("float('inf')", mode="eval").body, f"no {_cause(value)}"
        case ast.Return(value=None):
            yield node, ast.Pass(), "no return"


def _forced(test):
    for word, truth in (("always", True), ("never", False)):
        yield test, ast.Constant(truth), f"{word} `{ast.unparse(test):.50}`"


def _each_without(parts):
    return [(part, [other for other in parts if other is not part]) for part in parts]


def _cause(value):
    """The cause of a deadline, or the function that would have yielded some."""
    return ast.unparse(value.elts[1] if isinstance(value, ast.Tuple) else value.func)


def _replaced(tree, node, replacement):
    # A copy takes whatever its memo already has for an object.
    return ast.unparse(copy.deepcopy(tree, {id(node): replacement}))
