"""The words of a formula, and their one spelling."""

import ast
import re
import warnings
from collections.abc import Sequence

_NAME = r"[^\W\d]\w*(?:\.\w+)*|`[^`]+`"
_TOKEN = re.compile(
    rf"""{_NAME}|(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"""
    r"""|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|\*\*|//|[=!<>]=|[-+*/%^:~()\[\],<>=&|]|(\S)"""
)
_WORDS = frozenset({"and", "or", "not", "in", "is"})
_INFIX = _WORDS | set("+ - * / // % ** ~ < > <= >= == != & |".split(" "))  # noqa: SIM905
_CONSTANTS = {
    "true": True,
    "false": False,
    "null": None,
    "True": True,
    "False": False,
    "None": None,
}
_LONGEST = 100_000


def tokenize(text: str) -> list[str]:
    if len(text) > _LONGEST:
        raise ValueError(f"it is longer than {_LONGEST:,} characters")
    tokens = []
    for match in _TOKEN.finditer(text):
        if match[1]:
            raise ValueError(f"unexpected {match[1]!r}; write an odd field name in `backticks`")
        tokens.append("**" if match[0] == "^" else match[0])
    return tokens


def is_name(token: str) -> bool:
    return token not in _WORDS and re.fullmatch(_NAME, token) is not None


def spell(tokens: Sequence[str]) -> str:
    """Tokens spaced as statsmodels spaces a term. Published names and `spec` rest on this."""
    text = previous = ""
    for token in tokens:
        sign = token in ("+", "-") and (previous in _INFIX or previous in ("", "(", "[", ",", "="))
        if token in _INFIX and not sign:
            text += f"{'' if text[-1:] in ' ([' else ' '}{token} "
        else:
            text += ", " if token == "," else token
        previous = token
    return text.strip()


def syntax_tree(tokens: Sequence[str]) -> ast.expr:
    """Python's parse of an expression, in which any name, even `yield`, is a Name node."""
    names = {f"_{i}": token for i, token in enumerate(tokens) if is_name(token)}
    source = " ".join(
        repr(_CONSTANTS[token]) if token in _CONSTANTS else f"_{i}" if f"_{i}" in names else token
        for i, token in enumerate(tokens)
    )
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source, mode="eval").body
    except (SyntaxError, MemoryError):
        raise ValueError(f"cannot read {' '.join(tokens)!r}") from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = names[node.id].strip("`")
        elif isinstance(node, ast.keyword) and node.arg:
            node.arg = names[node.arg]
    return tree
