"""Every use of OmegaConf's grammar for `${...}`, which is private to it.

OmegaConf parses and evaluates the text, but asks the caller for each key and resolver. Its own lookup knows no axes
and no lines, and would run any resolver that the calling program has registered.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from omegaconf import grammar_parser
from omegaconf.errors import OmegaConfBaseException
from omegaconf.grammar_visitor import GrammarVisitor, OmegaConfGrammarParser  # type: ignore[attr-defined]


def evaluate(
    text: str,
    look_up: Callable[[str], Any],
    call: Callable[[str, Sequence[Any]], Any],
    spell: Callable[[Any], str],
    *,
    decode: bool = False,
) -> Any:
    """Evaluates a config's text, or with `decode` the argument of `oc.decode`. Raises ValueError.

    `look_up` gets each key, `call` each resolver with its arguments, and `spell` each value that joins a longer text.
    """
    try:
        return _Visitor(look_up, call, spell).visit(_parse(text, decode))
    except OmegaConfBaseException as error:
        raise ValueError(f"it is not in OmegaConf's grammar ({str(error).splitlines()[0]})") from None
    except RecursionError:
        raise ValueError("it is nested beyond the limit") from None


@lru_cache(maxsize=4096)
def _parse(text: str, decode: bool) -> Any:
    return grammar_parser.parse(text, "singleElement", "VALUE_MODE") if decode else grammar_parser.parse(text)


class _Visitor(GrammarVisitor):
    def __init__(
        self, look_up: Callable[[str], Any], call: Callable[[str, Sequence[Any]], Any], spell: Callable[[Any], str]
    ) -> None:
        super().__init__(lambda key, _: look_up(key), lambda name, args, args_str: call(name, args), None)
        self._spell = spell

    def visitInterpolation(self, ctx: Any) -> Any:
        value = super().visitInterpolation(ctx)
        is_key = isinstance(ctx.parentCtx, OmegaConfGrammarParser.ConfigKeyContext)
        return self._spell(value) if is_key or ctx.parentCtx.getChildCount() > 1 else value
