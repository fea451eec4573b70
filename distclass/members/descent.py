"""The tasks of a descent whose rounds are laid out in a graph. Once it has settled, a round's losses are None."""

import operator
from functools import reduce
from typing import Any


def summed(losses: list[Any]) -> Any:
    return None if losses[0] is None else reduce(operator.add, losses)


def stepped(descent: Any, loss: Any) -> Any:
    return descent if loss is None else descent.after(loss)
