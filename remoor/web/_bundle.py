"""Joins the browser client's modules into the one file that users import or copy.

It knows the two forms that they use: `import { a, b } from "./part.js";` and `export` before a
declaration. Each part keeps a scope of its own, as it has as a module.
"""

import re
from collections.abc import Mapping

_IMPORT = re.compile(r'^import (\{[^}]*\}) from "\./([\w.]+)\.js";$', re.MULTILINE)
_EXPORT = re.compile(r"^export (?=(?:class|const|function) (\w+))", re.MULTILINE)


def bundle(entry: str, sources: Mapping[str, bytes]) -> bytes:
    parts: dict[str, str] = {}  # Each comes after those that it imports.

    def link(match: re.Match[str]) -> str:
        variable = match[2].replace(".", "_")
        if variable not in parts:
            text = _IMPORT.sub(link, sources[f"{match[2]}.js"].decode())
            body, names = _EXPORT.sub("", text), ", ".join(_EXPORT.findall(text))
            parts[variable] = f"const {variable} = (() => {{\n{body}\nreturn {{ {names} }};\n}})();"
        return f"const {match[1]} = {variable};"

    main = _IMPORT.sub(link, sources[entry].decode())
    return "\n\n".join([*parts.values(), main]).encode()
