"""The algebra right of `~`: `+`, `-`, `*`, `/`, `:` and `**` on sets of factors."""

from collections.abc import Callable, Iterable, Sequence

from olstream import limits
from olstream.formula.tokens import is_name

Term = tuple[str, ...]  # the names of its factors; the intercept has none


def too_many_terms() -> ValueError:
    return ValueError(f"it expands to more than {limits.TERMS} terms, which is the limit")


def _distinct(terms: Iterable[Term]) -> list[Term]:
    """`a:b` and `b:a` are one term, and the first spelling stands."""
    seen: dict[frozenset[str], Term] = {}
    for term in terms:
        seen.setdefault(frozenset(term), term)
        if len(seen) > limits.TERMS:
            raise too_many_terms()
    return list(seen.values())


def _interact(left: Sequence[Term], right: Sequence[Term]) -> list[Term]:
    return _distinct(tuple(dict.fromkeys(a + b)) for a in left for b in right)


class TermParser:
    """Recursive descent, a method per precedence level.

    Python's parser has no operator for `:` that binds between `*` and `**`, so it reads only the
    factors: `factor` is given the tokens of each, and returns its name.
    """

    def __init__(
        self,
        tokens: Sequence[str],
        factor: Callable[[list[str]], str],
        is_category: Callable[[str], bool],
    ) -> None:
        self._tokens = ["", *reversed(tokens)]
        self._factor = factor
        self._is_category = is_category
        self._intercept = True

    def parse(self) -> list[Term]:
        terms = self._sum(outermost=True)
        if self._tokens[-1]:
            raise self._unexpected()
        return [(), *terms] if self._intercept else terms

    def _take(self, *choices: str) -> str | None:
        return self._tokens.pop() if self._tokens[-1] in choices else None

    def _unexpected(self) -> ValueError:
        token = self._tokens[-1]
        if not token:
            return ValueError("it ends too early")
        return ValueError(
            f"unexpected {token!r}. Join terms with +, put arithmetic inside I(...), "
            "and write an odd field name in `backticks`"
        )

    def _sum(self, outermost: bool = False) -> list[Term]:
        terms: list[Term] = []
        sign = self._take("+", "-") or "+"
        while sign:
            if sign == "+" and self._take("-"):
                sign = "-"
            if outermost and (number := self._take("0", "1")):
                self._intercept = (number == "1") == (sign == "+")
            elif sign == "+":
                terms = _distinct(terms + self._product())
            else:
                terms = self._without(terms, self._product())
            sign = self._take("+", "-") or ""
        return terms

    def _without(self, terms: list[Term], dropped: list[Term]) -> list[Term]:
        gone = set(map(frozenset, dropped))
        kept = [term for term in terms if frozenset(term) not in gone]
        if len(kept) == len(terms):
            raise ValueError("`-` removes a term, and here finds none; for a difference, I(a - b)")
        return kept

    def _product(self) -> list[Term]:
        terms = self._interaction()
        while operator := self._take("*", "/"):
            right = self._interaction()
            if operator == "*":
                terms = _distinct(terms + right + _interact(terms, right))
                continue
            outer = tuple(dict.fromkeys(name for term in terms for name in term))
            if not all(map(self._is_category, outer)):
                raise ValueError("`/` nests terms within a category; for a ratio, write I(a / b)")
            terms = _distinct(terms + _interact([outer], right))
        return terms

    def _interaction(self) -> list[Term]:
        terms = self._power()
        while self._take(":"):
            terms = _interact(terms, self._power())
        return terms

    def _power(self) -> list[Term]:
        terms = base = self._atom()
        if self._take("**"):
            order = self._tokens[-1]
            if len(base) < 2 or not order.isdigit() or int(order) < 1:
                raise ValueError("`**` crosses terms, as in (a + b) ** 2; for a power, I(x ** 2)")
            self._tokens.pop()
            for _ in range(min(int(order), len(base)) - 1):
                terms = _distinct(terms + _interact(base, terms))
        return terms

    def _atom(self) -> list[Term]:
        if self._take("("):
            terms = self._sum()
            if not self._take(")"):
                raise self._unexpected()
            return terms
        if not is_name(self._tokens[-1]):
            raise self._unexpected()
        tokens, depth = [self._tokens.pop()], 0
        while depth or self._tokens[-1] in ("(", "["):
            if not self._tokens[-1]:
                raise ValueError("a bracket is never closed")
            tokens.append(self._tokens.pop())
            depth += (tokens[-1] in ("(", "[")) - (tokens[-1] in (")", "]"))
        return [(self._factor(tokens),)]
