"""A turn's input, checked and read as a user's text and files."""

import base64
import binascii
from typing import Any, NamedTuple
from urllib.parse import unquote_to_bytes

from remoor import RemoorError


class File(NamedTuple):
    url: str
    """An `http` or `https` URL, or a `data` URL in base64."""
    media_type: str
    name: str | None
    data: bytes | None
    """The content, if the URL holds it."""

    @property
    def kind(self) -> str:
        """The first half of the media type, such as "image"."""
        return self.media_type.partition("/")[0]


class Prompt(NamedTuple):
    text: str
    files: list[File]


def read_prompt(input: Any) -> Prompt:
    """Raises `invalid` unless `input` is text, or a dict of `text` and `files`."""
    if isinstance(input, str):
        return Prompt(input, [])
    if isinstance(input, dict) and input and input.keys() <= {"text", "files"}:
        text, files = input.get("text", ""), input.get("files", [])
        if isinstance(text, str) and isinstance(files, list):
            return Prompt(text, [_read_file(file) for file in files])
    why = f'this agent takes text, or {{"text": str, "files": list}}, not {input!r:.80}'
    raise RemoorError("invalid", why)


def _read_file(file: Any) -> File:
    match file:
        case {"url": str(url), "media_type": str(media_type)} if media_type:
            name = file["name"] if isinstance(file.get("name"), str) else None
        case _:
            why = f'a file is {{"url": str, "media_type": str, "name": str}}, not {file!r:.80}'
            raise RemoorError("invalid", why)
    scheme = url.partition(":")[0].lower()
    if scheme in ("http", "https"):
        return File(url, media_type, name, None)
    if scheme != "data":
        # A provider would read such a URL as s3:// with the server's own credentials.
        raise RemoorError("invalid", f"a file's URL must be http, https or data, not {url!r:.80}")
    data = _content_of(url)
    return File(
        f"data:{media_type};base64,{base64.b64encode(data).decode()}", media_type, name, data
    )


def _content_of(url: str) -> bytes:
    header, comma, content = url.partition(",")
    try:
        if comma:
            data = unquote_to_bytes(content)
            return base64.b64decode(data, validate=True) if header.endswith(";base64") else data
    except binascii.Error:
        pass
    raise RemoorError("invalid", f"a file's data URL is malformed: {url!r:.80}")
