"""Reads single values of a record, however its container spells them, or rejects the record."""

import ast
import json
import math
import re
import warnings
from typing import Any

from batchwright.errors import Rejected
from batchwright.kinds.conversations.manifests.json_text import is_too_deep, too_deep
from batchwright.kinds.conversations.records import excerpt

UNSUPPORTED = {
    **dict.fromkeys(("audio", "audios", "audio_url", "input_audio"), "unsupported_audio"),
    **dict.fromkeys(
        (
            *("tools", "functions", "tool", "function", "observation", "function_call"),
            *("tool_calls", "tool_call", "tool_response", "tool_use", "tool_result"),
        ),
        "unsupported_tools",
    ),
}
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+([eE][-+]?[0-9]{1,2})?)?")

# A table that came from Arrow holds numpy's arrays, which print with no commas between their items,
# and as `array([...], dtype=object)` inside one another. Strings are matched to pass over them.
_NUMPY_TEXT = re.compile(
    r"""(?P<value>'(?:[^'\\]++|\\.)*+'?|"(?:[^"\\]++|\\.)*+"?|[\])}])"""
    r"""(?P<gap>\s++(?=['"\[{]|array\())?|array(?=\()|,\s*+dtype=\w+"""
)


def bad_record(fault: str, remedy: str = "Mend or remove the record.") -> Rejected:
    return Rejected("bad_record", f"{fault}. {remedy}")


def unsupported(name: str, where: str) -> Rejected:
    return Rejected(
        UNSUPPORTED.get(name, "unsupported_content"),
        f"{where} {excerpt(name)}, which no profile can express. Rewrite it as text and images, or "
        "remove the record.",
    )


def is_given(value: Any) -> bool:
    """Tables hold every column in every row, so most ways of writing nothing mean absent."""
    if isinstance(value, float):
        return not math.isnan(value)
    return value is not None and (isinstance(value, int) or bool(value))


def checked_text(value: Any, what: str) -> str:
    if not isinstance(value, str):
        raise bad_record(
            f"{what} is {'missing' if value is None else excerpt(value)}, not a string"
        )
    return value


def scalar(value: Any) -> str | float:
    return value if isinstance(value, str | int | float) else str(value)


def cell_value(cell: str) -> str | float:
    """A number only if JSON would write it so: 007 and 1,5 stay text."""
    return json.loads(cell) if _NUMBER.fullmatch(cell) else cell


def unpacked(cell: str, nesting: int) -> Any:
    """A list or an object from JSON text, or from the Python text that pandas writes."""
    if not cell.lstrip().startswith(("[", "{")):
        return cell
    for parse in (json.loads, _python_literal):
        try:
            value = parse(cell.strip())
        except RecursionError:
            raise too_deep(nesting) from None
        except (ValueError, SyntaxError, TypeError, MemoryError):
            continue
        if is_too_deep(value, cell, nesting):
            raise too_deep(nesting)
        return value
    return cell


def transposed(columns: dict[str, Any]) -> Any:
    """Hugging Face's `datasets` may store a list of objects as an object of lists."""
    lengths = {len(column) if isinstance(column, list) else -1 for column in columns.values()}
    if len(lengths) != 1 or -1 in lengths:
        return columns
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _python_literal(text: str) -> Any:
    with warnings.catch_warnings(action="ignore"):  # Of backslashes in paths.
        return _with_lists(ast.literal_eval(_NUMPY_TEXT.sub(_as_python, text)))


def _as_python(found: re.Match[str]) -> str:
    return (found["value"] or "") + ("," if found["gap"] else "")


def _with_lists(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_lists(item) for key, item in value.items()}
    return list(map(_with_lists, value)) if isinstance(value, list | tuple) else value
