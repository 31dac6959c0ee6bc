"""A step's outcome as bytes: its result, or a description of the exception that it raised.

The first attempt gets its outcome from these bytes too. Whatever the encoding changes or loses is
then seen in every test, and not only after a crash.
"""

import dataclasses
import functools
import inspect
import sys
import typing
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import MemberDescriptorType
from typing import Any

import msgspec

from remoor._worker import state_encoding
from remoor._worker.errors import valid_text
from remoor.protocol.errors import RemoorError, StepError

MAX_MESSAGE_CHARS = 64 * 1024
MAX_ATTRIBUTE_BYTES = 64 * 1024
MAX_GROUP_MEMBERS = 64


class _Raised(msgspec.Struct, array_like=True):
    """A stored exception. Its arguments and attributes are encoded as `state` is."""

    module: str
    name: str
    message: str
    args: bytes | None
    attributes: dict[str, bytes]
    members: list["_Raised"]
    """The exceptions of an `ExceptionGroup`."""


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(bytes | _Raised).decode


def encode_value(value: Any, what: str, limit: int) -> bytes:
    """Encode a value with the types that `state` keeps, or raise `invalid`."""
    try:
        data, _ = state_encoding.encode(value, what, limit)
    except RemoorError as exc:
        raise RemoorError("invalid", f"{what} cannot be stored: {exc.message}") from None
    if len(data) > limit:
        why = f"{what} cannot be stored: its {len(data)} bytes are over max_message_bytes ({limit})"
        raise RemoorError("invalid", why)
    return data


def of_result(result: Any, name: str, limit: int) -> bytes:
    """A result that cannot be stored becomes an error, so that the step does not run again."""
    try:
        return _encode(encode_value(result, f"the result of step {name!r}", limit))
    except RemoorError as exc:
        return of_exception(exc)


def of_exception(exc: Exception) -> bytes:
    return _encode(_describe(exc))


def replay(outcome: bytes, function: Callable[..., Any], original: Exception | None = None) -> Any:
    """Return the result of a step, or raise a copy of its exception.

    `original` is the exception itself, if it was raised in this attempt. It lends its traceback.
    """
    decoded = _decode(outcome)
    if isinstance(decoded, _Raised):
        error = _rebuild(decoded, type(original) if original else None)
        raise error.with_traceback(original.__traceback__ if original else None)
    value = state_encoding.decode(decoded)
    annotation = _return_annotation(function)
    try:
        return _build(value, annotation)
    except ValueError as exc:  # The validation errors of msgspec and of pydantic are both this.
        why = f"a step's result does not fit its function's return annotation {annotation}: {exc}"
        raise RemoorError("invalid", why) from None


# Results.


def _return_annotation(function: Callable[..., Any]) -> Any:
    while isinstance(function, functools.partial):
        function = function.func
    if inspect.isclass(function):
        return function
    function = inspect.unwrap(function if inspect.isroutine(function) else type(function).__call__)
    annotation = getattr(function, "__annotations__", {}).get("return")
    if annotation is None:
        return None

    def only_the_result() -> None:
        """The parameters' annotations may name what is imported only for type checking."""

    only_the_result.__annotations__ = {"return": annotation}
    try:
        namespace = getattr(function, "__globals__", {})
        return typing.get_type_hints(only_the_result, namespace)["return"]
    except (NameError, TypeError):
        return None


def _build(value: Any, annotation: Any) -> Any:
    classes = [kind for kind in _types_in(annotation) if inspect.isclass(kind)]
    pydantic = sys.modules.get("pydantic")
    if pydantic and any(hasattr(kind, "__pydantic_validator__") for kind in classes):
        return _pydantic_adapter(annotation).validate_python(value, strict=False)
    if any(dataclasses.is_dataclass(kind) or issubclass(kind, msgspec.Struct) for kind in classes):
        return msgspec.convert(value, annotation, dec_hook=_build_member)
    return value


def _build_member(kind: type, value: Any) -> Any:
    """Build a member of a dataclass that msgspec does not know, such as a `Path` or a model."""
    return _build(value, kind) if hasattr(kind, "__pydantic_validator__") else kind(value)


@functools.lru_cache(maxsize=256)
def _pydantic_adapter(annotation: Any) -> Any:
    return sys.modules["pydantic"].TypeAdapter(annotation)


def _types_in(annotation: Any) -> Iterator[Any]:
    yield typing.get_origin(annotation) or annotation
    for argument in typing.get_args(annotation):
        yield from _types_in(argument)


# Exceptions.


def _describe(exc: Exception) -> _Raised:
    kind = type(exc)
    # Some built-in exceptions keep attributes outside `__dict__`, such as `OSError.errno`.
    slots = [
        name
        for base in kind.__mro__
        for name, member in vars(base).items()
        if isinstance(member, MemberDescriptorType) and not name.startswith("__")
    ]
    attributes = {
        name: data
        for name in (*slots, *vars(exc))
        if (value := getattr(exc, name, None)) is not None or name in vars(exc)
        if (data := _if_a_value(value))
    }
    members = exc.exceptions[:MAX_GROUP_MEMBERS] if isinstance(exc, ExceptionGroup) else ()
    return _Raised(
        kind.__module__,
        kind.__qualname__,
        _message(exc),
        _if_a_value(exc.args),
        attributes,
        [_describe(member) for member in members],
    )


def _if_a_value(value: Any) -> bytes | None:
    try:
        return encode_value(value, "attribute", MAX_ATTRIBUTE_BYTES)
    except RemoorError:
        return None


def _message(exc: Exception) -> str:
    try:
        return valid_text(str(exc)[:MAX_MESSAGE_CHARS])
    except Exception:
        return ""


def _rebuild(raised: _Raised, kind: type[Exception] | None = None) -> Exception:
    """Make an exception without calling its `__init__`, whose parameters could be anything."""
    if kind := kind or _imported_class(raised.module, raised.name):
        with suppress(Exception):
            error = _copy_as(kind, raised)
            if _message(error) == raised.message:
                return error
            # Its `__str__` needs an attribute that was not a value.
            members = {"__str__": lambda _: raised.message, "__module__": kind.__module__}
            return _copy_as(type(kind.__name__, (kind,), members), raised)
    error = _copy_as(StepError, raised)
    error.args = (raised.message,)
    vars(error)["type_name"] = f"{raised.module}.{raised.name}"
    return error


def _copy_as(kind: type[Exception], raised: _Raised) -> Exception:
    attributes = {name: state_encoding.decode(data) for name, data in raised.attributes.items()}
    error: Exception
    if issubclass(kind, ExceptionGroup):
        members = [_rebuild(member) for member in raised.members]
        error = ExceptionGroup.__new__(kind, attributes.get("message", ""), members)
    else:
        error = kind.__new__(kind)
        error.args = state_encoding.decode(raised.args) if raised.args else (raised.message,)
    for name, value in attributes.items():
        with suppress(AttributeError, TypeError):  # It is read-only.
            object.__setattr__(error, name, value)
    return error


def _imported_class(module: str, name: str) -> type[Exception] | None:
    """Find the newest exception class with this name. A stored name never causes an import."""
    found, unvisited = None, [Exception]
    for kind in unvisited:
        if (kind.__module__, kind.__qualname__) == (module, name):
            found = kind
        unvisited += type.__subclasses__(kind)
    return found
