"""The mutants of `deadline()`, derived from its syntax tree, so that no branch can be forgotten."""

import ast
import copy

from tests.mutants.mutant import Mutant

PATH = "actors/session/deadline.py"
CATCHER = "tests/session/test_deadline.py"


def derive(source):
    tree = ast.parse(source)
    found = []
    for function in tree.body:
        if isinstance(function, ast.FunctionDef):
            found += [change for node in ast.walk(function) for change in _changes(node)]
    found.sort(key=lambda change: change[0].lineno)
    mutants = []
    for node, replacement, words in found:
        name, mutated = f"line {node.lineno}, {words}", _replaced(tree, node, replacement)
        mutants.append(Mutant("deadline", name, PATH, source, mutated, CATCHER))
    return mutants


def _changes(node):
    """Gives a node, what takes its place, and the same in words."""
    match node:
        case ast.If(test=test) | ast.IfExp(test=test) | ast.While(test=test):
            yield from _forced(test)
        case ast.comprehension(ifs=tests):
            for test in tests:
                yield from _forced(test)
        case ast.Match():
            raise NotImplementedError(f"{PATH} has a `match` now; derive mutants of it here")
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
        case ast.Call(func=ast.Name(id="min") as name):
            yield name, ast.Name("max"), "the latest, not the earliest"
        case ast.Yield(value=value) | ast.YieldFrom(value=value):
            yield node, ast.YieldFrom(ast.Tuple([])), f"no {_cause(value)}"
        case ast.Return(value=ast.Tuple() as value):
            yield value, ast.Name("NEVER"), f"no {_cause(value)}"
        case ast.Return(value=None):
            yield node, ast.Pass(), "no return"


def _forced(test):
    for word, truth in (("always", True), ("never", False)):
        yield test, ast.Constant(truth), f"{word} `{ast.unparse(test):.50}`"


def _each_without(parts):
    return [(part, [other for other in parts if other is not part]) for part in parts]


def _cause(value):
    return ast.unparse(value.elts[1] if isinstance(value, ast.Tuple) else value)


def _replaced(tree, node, replacement):
    # A copy takes whatever its memo already has for an object.
    return ast.unparse(copy.deepcopy(tree, {id(node): replacement}))
