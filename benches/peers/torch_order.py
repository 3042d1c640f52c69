"""PyTorch's ways to sample, sort, and copy or add by index. Each has run once, checked."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

Ways = dict[str, Callable[[], Tensor | tuple[Tensor, ...]]]


def require(holds: Tensor) -> None:
    if not holds.all():
        raise ArithmeticError("PyTorch's result is wrong")


def sample(logits: Tensor, temperature: float, k: int, p: float) -> Ways:
    def by_race(chances: Tensor) -> Tensor:
        """As serving engines draw, which saves the checks that `multinomial` makes."""
        return (chances / torch.empty_like(chances).exponential_()).argmax(1, keepdim=True)

    def tokens(draw: Callable[[Tensor], Tensor]) -> Tensor:
        if temperature == 0:
            return logits.argmax(1, keepdim=True)
        if k == 0 and p == 1:
            return draw((logits / temperature).softmax(1))
        values, order = logits.topk(k) if k else logits.sort(descending=True)
        chances = (values / temperature).softmax(1)
        return order.gather(1, draw(chances.masked_fill(chances.cumsum(1) - chances >= p, 0)))

    draws: dict[str, Callable[[Tensor], Tensor]] = {
        "PyTorch": lambda chances: chances.multinomial(1),
        "PyTorch, by a race": by_race,
    }
    for draw in draws.values():
        likelier = logits > logits.gather(1, tokens(draw))
        require(likelier.sum(1) < (1 if temperature == 0 else k or logits.shape[1]))
        if temperature > 0:
            require(((logits.double() / temperature).softmax(1) * likelier).sum(1) < p + 1e-4)
    return {name: partial(tokens, draw) for name, draw in draws.items()}


def top_k(x: Tensor, k: int) -> Ways:
    sorts = {
        "PyTorch": lambda: x.sort(descending=True),
        "PyTorch, stable": lambda: x.sort(descending=True, stable=True),
    }
    ways: Ways = {**sorts} if k == x.shape[1] else {"PyTorch": lambda: x.topk(k)}
    for way in ways.values():
        values, order = way()
        require(values == x.gather(1, order))
        require(values[:, 1:] <= values[:, :-1])
        require((x > values[:, -1:]).sum(1) < k)
    return ways


def take_along_axis(x: Tensor) -> Ways:
    values, order = x.sort()
    require(x.gather(1, order) == values)
    return {"PyTorch": lambda: x.gather(1, order)}


def scatter(x: Tensor) -> Ways:
    order, target = x.argsort(), torch.zeros_like(x)
    require(target.scatter_(1, order, x).gather(1, order) == x)
    return {"PyTorch": lambda: target.scatter_(1, order, x)}


def index_copy(x: Tensor) -> Ways:
    order, target = x[:, 0].argsort(), torch.zeros_like(x)
    require(target.index_copy_(0, order, x)[order] == x)
    return {"PyTorch": lambda: target.index_copy_(0, order, x)}


def index_add(x: Tensor, rows: int, indices: list[int]) -> Ways:
    """With atomics, into a table of f32 that is not zeroed between runs."""
    keys, table = torch.tensor(indices, device="cuda"), x.new_zeros(rows, x.shape[1]).float()
    exact = table.double().index_add_(0, keys, x.double())
    require((table.index_add_(0, keys, x.float()) - exact).norm() < 1e-5 * exact.norm())
    return {"PyTorch": lambda: table.index_add_(0, keys, x.float())}


# Each takes a matrix and its settings.
OPERATIONS: dict[str, Callable[..., Ways]] = {
    "sample": sample,
    "top_k": top_k,
    "take_along_axis": take_along_axis,
    "scatter": scatter,
    "index_copy": index_copy,
    "index_add": index_add,
}
