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


@dataclass
class Replay:
    graph: torch.cuda.CUDAGraph
    repeats: int
    inputs: tuple[Tensor, Tensor]

    @staticmethod
    def capture(operation: Operation, first: Tensor, second: Tensor, repeats: int) -> "Replay":
        # This first call also runs cuDNN's autotuning.
        result = operation(first, second).double()
        exact = operation(first.double(), second.double())
        error = ((result - exact).norm() / exact.norm()).item()
        if not error <= torch.finfo(first.dtype).eps:
            raise ArithmeticError(f"PyTorch's result is off by {error}")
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
            work = describe(request["row"], request["sizes"])
            modes = {"PyTorch": Replay.capture(*work, request["repeats"])}
            answer = list(modes)
        else:
            answer = modes[request["mode"]].seconds(request["replays"])
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
