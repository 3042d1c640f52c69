"""PyTorch's side of the benchmarks. Answers each line of JSON on standard input with one."""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

Operation = Callable[[Tensor, Tensor], Tensor]


def uniform(dtype: torch.dtype, *shape: int) -> Tensor:
    return torch.empty(shape, dtype=dtype, device="cuda").uniform_(-1, 1)


def describe(row: str, sizes: list[int]) -> tuple[Operation, Tensor, Tensor]:
    if row == "vecadd":
        return torch.add, uniform(torch.float32, *sizes), uniform(torch.float32, *sizes)
    if row == "gemm":
        m, n, k = sizes
        return functional.linear, uniform(torch.bfloat16, n, k), uniform(torch.bfloat16, m, k)
    batch, channels, side, features, taps, stride = sizes
    images, weights = (
        uniform(torch.float16, *shape).contiguous(memory_format=torch.channels_last)
        for shape in [(batch, channels, side, side), (features, channels, taps, taps)]
    )
    return partial(functional.conv2d, stride=stride, padding=taps // 2), images, weights


KERNELS: dict[str, Operation] = {
    "negate": lambda a, _: -a,
    "gate": lambda a, b: functional.silu(a) * b,
    "addrow": lambda a, b: a + b[0],
    "cast": lambda a, _: a.to(torch.bfloat16),
    "sum-all": lambda a, _: a.sum(),
    "sum-rows": lambda a, _: a.sum(1),
    "sum-columns": lambda a, _: a.sum(0),
    "argmax-all": lambda a, _: a.argmax(),
    "argmax-rows": lambda a, _: a.argmax(1),
    "argmax-columns": lambda a, _: a.argmax(0),
    "transpose": lambda a, _: a.t().contiguous(),
    "softmax": lambda a, _: a.softmax(1),
    "layernorm": lambda a, b: functional.layer_norm(a, a.shape[1:], b[0], b[1], 1e-5),
    "rmsnorm": lambda a, b: functional.rms_norm(a, a.shape[1:], b[0], 1e-5),
}
DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16}


def check(result: Tensor, exact: Tensor) -> None:
    error = ((result.double() - exact.double()).norm() / exact.double().norm()).item()
    # A long sum of both signs loses a few digits in f32.
    if not error <= max(torch.finfo(result.dtype).eps, 1e-5):
        raise ArithmeticError(f"PyTorch's result is off by {error}")


@dataclass
class Replay:
    graph: torch.cuda.CUDAGraph
    repeats: int
    inputs: tuple[Tensor, Tensor]

    @staticmethod
    def capture(operation: Operation, first: Tensor, second: Tensor, repeats: int) -> "Replay":
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            for _ in range(repeats):
                operation(first, second)
        return Replay(graph, repeats, (first, second))

    def seconds(self, replays: int) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        # Keeps the GPU busy while the timed replays are queued.
        self.graph.replay()
        start.record()
        for _ in range(replays):
            self.graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1e3 / (replays * self.repeats)


def prepare(
    ways: dict[str, Operation],
    first: Tensor,
    second: Tensor,
    repeats: int,
    meaning: Callable[[Tensor], Tensor] = lambda result: result,
) -> dict[str, Replay]:
    exact = meaning(ways["PyTorch"](first.double(), second.double()))
    # These first calls also compile, and run cuDNN's autotuning.
    for way in ways.values():
        check(meaning(way(first, second)), exact)
    return {name: Replay.capture(way, first, second, repeats) for name, way in ways.items()}


def prepare_kernel(name: str, dtype: str, sizes: list[int], repeats: int) -> dict[str, Replay]:
    # Past a few shapes of one function, PyTorch would fall back to eager.
    torch.compiler.reset()
    eager = KERNELS[name]
    ways = {"PyTorch": eager, "PyTorch compiled": torch.compile(eager, dynamic=False)}
    first, second = (torch.randn(sizes, dtype=DTYPES[dtype], device="cuda") for _ in range(2))
    if not name.startswith("argmax"):
        return prepare(ways, first, second, repeats)
    # bf16 has many ties, so a position is judged by the value there.
    rows = {"argmax-all": first.view(1, -1), "argmax-rows": first}.get(name, first.t())
    return prepare(ways, first, second, repeats, lambda found: rows.gather(1, found.view(-1, 1)))


def main() -> None:
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    modes: dict[str, Replay] = {}
    for line in sys.stdin:
        request = json.loads(line)
        answer: object
        if request["do"] == "versions":
            answer = {
                "PyTorch": torch.__version__,
                "PyTorch's cuDNN": torch.backends.cudnn.version(),
            }
        elif request["do"] == "prepare":
            operation, first, second = describe(request["row"], request["sizes"])
            modes = prepare({"PyTorch": operation}, first, second, request["repeats"])
            answer = list(modes)
        elif request["do"] == "prepare-kernel":
            keys = ["operation", "dtype", "sizes", "repeats"]
            modes = prepare_kernel(*(request[key] for key in keys))
            answer = list(modes)
        else:
            answer = modes[request["mode"]].seconds(request["replays"])
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
