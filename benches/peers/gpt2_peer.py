"""PyTorch's side of the training benchmark, and of the check of the loss curve.

Answers each line of JSON on standard input with one.
"""

import json
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch_peer import OPTIONS, Replay

Weights = dict[str, Tensor]
Loss = Callable[[Weights, Tensor, Tensor], Tensor]


@dataclass
class Shape:
    layers: int
    width: int
    heads: int
    vocabulary: int
    context: int


def norm(x: Tensor, weights: Weights, name: str) -> Tensor:
    return functional.layer_norm(
        x, x.shape[-1:], weights[f"{name}.weight"], weights[f"{name}.bias"]
    )


def linear(x: Tensor, weights: Weights, name: str) -> Tensor:
    return functional.linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])


def embed(weights: Weights, inputs: Tensor, dtype: torch.dtype) -> Tensor:
    return (functional.embedding(inputs, weights["tokens"]) + weights["positions"]).to(dtype)


# Each piece is compiled alone, which runs as fast as the model compiled whole. They meet after a
# product, whose result `delta` the next one adds to the residual, so the sum fuses with a norm.
def block(x: Tensor, delta: Tensor | None, layer: Weights, heads: int) -> tuple[Tensor, Tensor]:
    x = x if delta is None else x + delta
    qkv = linear(norm(x, layer, "attention_norm"), layer, "qkv")
    q, k, v = (part.unflatten(2, (heads, -1)).transpose(1, 2) for part in qkv.chunk(3, 2))
    mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
    x = x + linear(mixed.transpose(1, 2).flatten(2), layer, "output")
    hidden = functional.gelu(linear(norm(x, layer, "mlp_norm"), layer, "up"), approximate="tanh")
    return x, linear(hidden, layer, "down")


def head(x: Tensor, delta: Tensor, weights: Weights, targets: Tensor, vocabulary: int) -> Tensor:
    # The table is padded, as ours is, so that the products are aligned.
    logits = functional.linear(norm(x + delta, weights, "norm"), weights["tokens"]).flatten(0, 1)
    return functional.cross_entropy(logits[:, :vocabulary], targets.flatten())


def model(shape: Shape, residual: torch.dtype, wrap: Callable[..., Any] = partial) -> Loss:
    first, middle, last = wrap(embed), wrap(block), wrap(head)

    def loss(weights: Weights, inputs: Tensor, targets: Tensor) -> Tensor:
        x, delta = first(weights, inputs, residual), None
        for number in range(shape.layers):
            prefix = f"layers.{number}."
            layer = {
                key[len(prefix) :]: it for key, it in weights.items() if key.startswith(prefix)
            }
            x, delta = middle(x, delta, layer, shape.heads)
        return last(x, delta, weights, targets, shape.vocabulary)

    return loss


def trainer(loss_of: Loss, initial: Weights, rate: Tensor, is_mixed: bool) -> Callable[..., Tensor]:
    """A step of AdamW with the example's settings. Under `is_mixed` the products are in bf16."""
    weights = {name: weight.clone().requires_grad_() for name, weight in initial.items()}
    groups = [
        {"params": [it for it in weights.values() if it.dim() == rank], "weight_decay": decay}
        for rank, decay in [(2, 0.1), (1, 0.0)]
    ]
    optimizer = torch.optim.AdamW(groups, rate, (0.9, 0.95), fused=True, capturable=True)
    backend = SDPBackend.CUDNN_ATTENTION if is_mixed else SDPBackend.MATH

    def step(inputs: Tensor, targets: Tensor) -> Tensor:
        with sdpa_kernel(backend), torch.autocast("cuda", torch.bfloat16, is_mixed, False):
            loss = loss_of(weights, inputs, targets)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights.values(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return step


def seeded(sizes: dict[str, list[int]]) -> Weights:
    def weight(name: str) -> Tensor:
        if len(sizes[name]) == 2:
            return 0.02 * torch.randn(sizes[name], device="cuda")
        return torch.full(sizes[name], float(name.endswith("norm.weight")), device="cuda")

    return {name: weight(name) for name in sizes}


def capture(
    loss_of: Loss, initial: Weights, batch: list[Tensor], rate: float
) -> tuple[Replay, int]:
    """A step whose loss has been seen to fall, and the most bytes that it has allocated at once."""
    before = torch.cuda.memory_allocated()
    step = trainer(loss_of, initial, torch.tensor(rate, device="cuda"), is_mixed=True)
    # A backward pass must be warmed up away from the default stream to be captured.
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        losses = [step(*batch).item() for _ in range(3)]
    if not losses[-1] < losses[0]:
        raise ArithmeticError(f"PyTorch's loss does not fall: {losses}")
    torch.cuda.reset_peak_memory_stats()
    return Replay.capture(step, batch, 1), torch.cuda.max_memory_allocated() - before


def curves(
    shape: Shape, checkpoint: str, steps: list[tuple[list[int], list[int], float]]
) -> list[list[float]]:
    """The losses from a checkpoint's weights on: all in f32, and at the benchmark's precision."""
    from safetensors.torch import load_file

    saved = load_file(checkpoint, device="cuda")
    initial = {name: it for name, it in saved.items() if not name.startswith("adamw.")}
    rate, losses = torch.zeros((), device="cuda"), []
    for dtype in torch.float32, torch.bfloat16:
        step, curve = trainer(model(shape, dtype), initial, rate, dtype != torch.float32), []
        for inputs, targets, value in steps:
            batch = torch.tensor([inputs, targets], device="cuda").view(2, -1, shape.context)
            rate.fill_(value)
            curve.append(step(*batch).item())
        losses.append(curve)
    return losses


def main() -> None:
    torch.manual_seed(0)
    steps: dict[str, tuple[Replay, int]] = {}
    for line in sys.stdin:
        request = json.loads(line)
        action = request.pop("do")
        answer: object
        if action == "curves":
            answer = curves(Shape(**request.pop("shape")), **request)
        elif action == "prepare":
            shape, initial = Shape(**request["shape"]), seeded(dict(request["parameters"]))
            size = request["batch"], shape.context
            batch = [torch.randint(shape.vocabulary, size, device="cuda") for _ in range(2)]
            # The padding counts as tokens here, which is quicker than slicing it off.
            shape.vocabulary = len(initial["tokens"])
            # Tuning takes minutes the first time, so it runs only on request.
            for mode in os.environ.get("TRAIN_MODES", "compiled").split(","):
                wrap = partial(torch.compile, fullgraph=True, dynamic=False, options=OPTIONS[mode])
                loss_of = model(shape, torch.bfloat16, wrap)
                steps[f"PyTorch {mode}"] = capture(loss_of, initial, batch, request["rate"])
            answer = [(name, True) for name in steps]
        elif action == "peaks":
            answer = [(name, peak) for name, (_, peak) in steps.items()]
        else:
            answer = steps[request["mode"]][0].seconds(request["replays"])
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
