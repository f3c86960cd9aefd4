"""Compose's $NAME and ${NAME:-default}, in a parsed document, so that a value stays text."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

_REFERENCE = re.compile(
    r"""
    \$ (?: (?P<dollar> \$ )
         | (?P<bare> [A-Za-z_]\w* )
         | \{ (?P<braced> \w+ )
              (?: (?P<colon> :? ) (?P<operator> [-+?] ) (?P<word> (?: \$\{[^{}]*\} | [^}] )* ) )?
           \}
         | (?P<invalid> \{ )
       )
    """,
    re.VERBOSE,
)


def interpolate(node: Any, variables: Mapping[str, str]) -> Any:
    if isinstance(node, dict):
        return {key: interpolate(value, variables) for key, value in node.items()}
    if isinstance(node, list):
        return [interpolate(item, variables) for item in node]
    if isinstance(node, str):
        return _REFERENCE.sub(lambda reference: _expand(reference, variables), node)
    return node


def _expand(reference: re.Match[str], variables: Mapping[str, str]) -> str:
    if reference["invalid"]:
        raise ValueError(f"{reference.string!r} has a '${{' that names no variable")
    if reference["dollar"]:
        return "$"
    name, operator = reference["bare"] or reference["braced"], reference["operator"]
    value = variables.get(name, "")
    is_set = bool(value) if reference["colon"] else name in variables
    if operator == "?" and not is_set:
        raise ValueError(f"{name} is not set: {reference['word']}")
    if operator == ("+" if is_set else "-"):
        return str(interpolate(reference["word"], variables))
    return "" if operator == "+" else value
