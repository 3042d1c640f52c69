"""PyTorch's side of the decoding benchmarks, and transformers' of the check of logits.

Answers each line of JSON on standard input with one.
"""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch_peer import OPTIONS, Replay, check

BACKENDS = {"flash": SDPBackend.FLASH_ATTENTION, "cuDNN": SDPBackend.CUDNN_ATTENTION}


@dataclass
class Shape:
    batch: int
    layers: int
    width: int
    heads: int
    key_heads: int
    mlp_width: int
    vocabulary: int
    keys: int


def norm(x: Tensor, gains: Tensor) -> Tensor:
    return functional.rms_norm(x, gains.shape, gains, 1e-5)


def rotate(x: Tensor, turn: Tensor) -> Tensor:
    (first, second), (cos, sin) = x.float().chunk(2, -1), turn.chunk(2, -1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1).to(x.dtype)


# A step is compiled in three pieces, which all layers share. They meet where nothing could fuse:
# at attention, and after a product, whose result `delta` the next piece adds to the residual.
def before_attention(
    x: Tensor, delta: Tensor, layer: dict[str, Tensor], position: Tensor, turns: Tensor
) -> tuple[Tensor, Tensor]:
    x = x + delta
    batch, key_heads, _, head_width = layer["keys"].shape
    qkv = functional.linear(norm(x, layer["attention_norm"]), layer["qkv"])
    qkv = qkv.view(batch, -1, 1, head_width)
    q, k, v = qkv.split([qkv.shape[1] - 2 * key_heads, key_heads, key_heads], 1)
    layer["keys"][:, :, position] = rotate(k, turns[position])
    layer["values"][:, :, position] = v
    return x, rotate(q, turns[position])


def after_attention(x: Tensor, mixed: Tensor, layer: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
    x = x + functional.linear(mixed, layer["output"])
    gate, up = functional.linear(norm(x, layer["mlp_norm"]), layer["gate_up"]).chunk(2, -1)
    return x, functional.linear(functional.silu(gate) * up, layer["down"])


def head(x: Tensor, delta: Tensor, gains: Tensor, table: Tensor) -> tuple[Tensor, Tensor]:
    logits = functional.linear(norm(x + delta, gains), table)
    return logits, logits.argmax(-1)


def normal(spread: float, *sizes: int) -> Tensor:
    return torch.empty(sizes, dtype=torch.bfloat16, device="cuda").normal_(0, spread)


def seeded_layer(shape: Shape) -> dict[str, Tensor]:
    width, head_width = shape.width, shape.width // shape.heads
    cache = shape.batch, shape.key_heads, shape.keys, head_width
    return {
        "attention_norm": 1 + normal(0.05, width),
        "qkv": normal(0.02, (shape.heads + 2 * shape.key_heads) * head_width, width),
        "keys": normal(1, *cache),
        "values": normal(1, *cache),
        "output": normal(0.02, width, shape.heads * head_width),
        "mlp_norm": 1 + normal(0.05, width),
        "gate_up": normal(0.02, 2 * shape.mlp_width, width),
        "down": normal(0.02, width, shape.mlp_width),
    }


def prepare(shape: Shape, modes: list[str]) -> dict[str, Replay]:
    torch.compiler.reset()
    layers = [seeded_layer(shape) for _ in range(shape.layers)]
    table, gains = normal(0.02, shape.vocabulary, shape.width), 1 + normal(0.05, shape.width)
    zeros = torch.zeros_like(table[: shape.batch])
    tokens = torch.randint(shape.vocabulary, [shape.batch], device="cuda")
    position = torch.tensor([shape.keys - 1], device="cuda")
    pairs = shape.width // shape.heads // 2
    angles = torch.arange(shape.keys).outer(5e5 ** (torch.arange(pairs) / -pairs))
    turns = torch.cat([angles.cos(), angles.sin()], 1).cuda()

    def step(pieces: list[Callable[..., tuple[Tensor, Tensor]]], backend: SDPBackend) -> Tensor:
        x, delta = functional.embedding(tokens, table), zeros
        for layer in layers:
            x, q = pieces[0](x, delta, layer, position, turns)
            with sdpa_kernel(backend):
                mixed = functional.scaled_dot_product_attention(
                    q, layer["keys"], layer["values"], enable_gqa=True
                )
            x, delta = pieces[1](x, mixed.flatten(1), layer)
        return pieces[2](x, delta, gains, table)[0]

    eager: list[Callable[..., tuple[Tensor, Tensor]]] = [before_attention, after_attention, head]
    expected, replays = step(eager, SDPBackend.MATH), {}
    for mode in modes:
        pieces = [
            torch.compile(piece, fullgraph=True, dynamic=False, options=OPTIONS[mode])
            for piece in eager
        ]
        for name, backend in BACKENDS.items():
            way = partial(step, pieces, backend)
            check(way(), expected, roundings=4 + shape.layers)
            replays[f"PyTorch {mode}, {name}"] = Replay.capture(way, [], 1)
    return replays


def compare(folder: str, tokens: list[int], prompt_len: int, logits: str) -> dict[str, object]:
    """Judges our logits by how far transformers' own in bf16 are from its logits in f32."""
    from transformers import AutoModelForCausalLM

    def logits_in(dtype: torch.dtype) -> Tensor:
        model = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype).cuda()
        rows = model(torch.tensor([tokens[:-1]], device="cuda")).logits[0].float()
        # Our first step reads the prompt's last token again.
        return torch.cat([rows[:prompt_len], rows[prompt_len - 1 :]])

    exact, rounded = logits_in(torch.float32), logits_in(torch.bfloat16)
    ours = torch.from_file(logits, size=exact.numel(), dtype=torch.float32).cuda().view_as(exact)
    lines, passes = [], True
    for name, rows in ("prompt", slice(prompt_len)), ("steps", slice(prompt_len, None)):
        errors = [
            (side - exact)[rows].norm(dim=1) / exact[rows].norm(dim=1) for side in (ours, rounded)
        ]
        for side, values, error in zip(
            ["cutwater", "transformers"], (ours, rounded), errors, strict=True
        ):
            agreed = (values[rows].argmax(1) == exact[rows].argmax(1)).sum()
            lines.append(
                f"{name:6} {side:12} off by {error.mean():.4f} on average and {error.max():.4f} at"
                f" most; the best token is f32's at {agreed} of {len(error)}"
            )
        passes &= bool(errors[0].mean() <= 1.25 * errors[1].mean())
        passes &= bool(errors[0].max() <= 2 * errors[1].max())
    return {"text": "\n".join(lines), "passes": passes}


def main() -> None:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    replays: dict[str, Replay] = {}
    for line in sys.stdin:
        request = json.loads(line)
        action = request.pop("do")
        answer: object
        if action == "compare":
            answer = compare(**request)
        elif action == "prepare":
            replays.clear()
            replays = prepare(Shape(**request["shape"]), request.get("modes", list(OPTIONS)))
            answer = [(name, True) for name in replays]
        else:
            answer = replays[request["mode"]].seconds(request["replays"])
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
