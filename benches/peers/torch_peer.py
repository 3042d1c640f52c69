"""PyTorch's side of the benchmarks. Answers each line of JSON on standard input with one."""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
import torch_order
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

# Takes a case's tensors, and returns its results, or the only one.
Operation = Callable[..., Tensor | tuple[Tensor, ...]]
Ways = dict[str, Operation]
# A way whose name starts so is shown, but not taken for the peer.
ALSO = "also "
# For `torch.compile`. Tuning also turns a product of one row into a kernel of inductor's own.
OPTIONS = {"compiled": {}, "tuned": {"coordinate_descent_tuning": True}}


def uniform(dtype: torch.dtype, *shape: int) -> Tensor:
    return torch.empty(shape, device="cuda").uniform_(-1, 1).to(dtype)


def images(*shape: int) -> Tensor:
    return uniform(torch.float16, *shape).contiguous(memory_format=torch.channels_last)


def scaled_product(
    x: Tensor, weight: Tensor, of_x: Tensor, of_weight: Tensor, fast: bool = False
) -> Tensor:
    # The exact result is asked for with doubles.
    if x.dtype == torch.float64:
        return functional.linear(x, weight) * of_x * of_weight
    return torch._scaled_mm(
        x, weight.t(), of_x, of_weight, out_dtype=torch.bfloat16, use_fast_accum=fast
    )


def few_rows(m: int, n: int, k: int, count: int, group: int = 0) -> tuple[Ways, list[Tensor]]:
    """Takes `count` weights in turn. With a `group` they have 4 bits."""
    x = uniform(torch.bfloat16, n, k)
    ways: Ways = {"PyTorch": lambda x, *them: tuple(functional.linear(x, it) for it in them)}
    if not group:
        return ways, [x, *(uniform(torch.bfloat16, m, k) for _ in range(count))]
    weights, packed = [], []
    for _ in range(count):
        integers = torch.randint(16, (m, k), dtype=torch.uint8, device="cuda")
        terms = uniform(torch.bfloat16, k // group, m, 2)
        scales, offsets = terms.float().permute(2, 1, 0).repeat_interleave(group, 2)
        weights.append(((integers.float() - 8) * scales + offsets).bfloat16().contiguous())
        pairs = integers[:, ::2] << 4 | integers[:, 1::2]
        packed.append((torch._convert_weight_to_int4pack(pairs, 8), group, terms))
    ways["PyTorch int4"] = lambda x, *_: tuple(torch._weight_int4pack_mm(x, *it) for it in packed)
    return ways, [x, *weights]


def products(row: str, m: int, n: int, k: int) -> tuple[Ways, list[Tensor]]:
    dtype = torch.float8_e4m3fn if row.startswith("gemm-fp8") else torch.bfloat16
    factors = [uniform(dtype, n, k), uniform(dtype, m, k)]
    if row.startswith("gemm-fp8"):
        ways: Ways = {
            "PyTorch": scaled_product,
            f"{ALSO}PyTorch, fast_accum": partial(scaled_product, fast=True),
        }
        if row == "gemm-fp8-rows":
            return ways, [*factors, uniform(torch.float32, n, 1), uniform(torch.float32, 1, m)]
        return ways, [*factors, *[torch.tensor(0.5, device="cuda")] * 2]
    if row == "gemm-fused":
        return {
            "PyTorch": lambda *them: functional.gelu(functional.linear(*them)),
            "PyTorch, tanh": lambda *them: functional.gelu(
                functional.linear(*them), approximate="tanh"
            ),
            f"{ALSO}PyTorch's epilogue": lambda x, weight, bias: torch._addmm_activation(
                bias, x, weight.t(), use_gelu=True
            ),
        }, [*factors, uniform(dtype, m)]
    return {"PyTorch": functional.linear}, factors


def convolutions(row: str, sizes: list[int]) -> tuple[Ways, list[Tensor]]:
    batch, channels, side, features, taps, stride = sizes
    x, weight = images(batch, channels, side, side), images(features, channels, taps, taps)
    window = [stride] * 2, [taps // 2] * 2, [1, 1]
    if row == "conv-f32":
        x, weight = (uniform(torch.float32, *it.shape) for it in (x, weight))
    if row == "conv-fused":
        return {
            "PyTorch": lambda *them: functional.conv2d(*them, *window).relu_(),
            f"{ALSO}PyTorch's fused call": lambda *them: torch.cudnn_convolution_relu(
                *them, *window, 1
            ),
        }, [x, weight, uniform(torch.float16, features)]
    if row == "conv-backward":
        wanted = [True, True, False]
        return {
            "PyTorch": lambda *them: torch.ops.aten.convolution_backward(
                *them, None, *window, False, [0, 0], 1, wanted
            )[:2]
        }, [images(batch, features, -(-side // stride), -(-side // stride)), x, weight]
    return {"PyTorch": lambda *them: functional.conv2d(*them, None, *window)}, [x, weight]


def attend(backend: SDPBackend, *tensors: Tensor) -> Tensor:
    with sdpa_kernel(SDPBackend.MATH if tensors[0].dtype == torch.float64 else backend):
        return functional.scaled_dot_product_attention(*tensors, is_causal=True)


def describe(row: str, sizes: list[int]) -> tuple[Ways, list[Tensor]]:
    if row.startswith("gemm"):
        return products(row, *sizes)
    if row.startswith("gemv"):
        return few_rows(*sizes)
    if row.startswith("conv"):
        return convolutions(row, sizes)
    if row == "attention":
        return {
            "PyTorch": partial(attend, SDPBackend.FLASH_ATTENTION),
            f"{ALSO}PyTorch through cuDNN": partial(attend, SDPBackend.CUDNN_ATTENTION),
        }, [uniform(torch.bfloat16, *sizes) for _ in range(3)]
    if row == "fft":
        signals = uniform(torch.float32, *sizes)
        return {"PyTorch": lambda x: torch.view_as_real(torch.fft.rfft(x))}, [signals]
    if row == "pool":
        batch, channels, side, size, stride = sizes
        pool = partial(functional.max_pool2d, kernel_size=size, stride=stride, padding=size // 2)
        return {"PyTorch": pool}, [images(batch, channels, side, side)]
    return {"PyTorch": torch.add}, [uniform(torch.float32, *sizes) for _ in range(2)]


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
    "cumsum-all": lambda a, _: a.view(-1).cumsum(0),
    "cumsum-rows": lambda a, _: a.cumsum(1),
    "transpose": lambda a, _: a.t().contiguous(),
    "softmax": lambda a, _: a.softmax(1),
    "layernorm": lambda a, b: functional.layer_norm(a, a.shape[1:], b[0], b[1], 1e-5),
    "rmsnorm": lambda a, b: functional.rms_norm(a, a.shape[1:], b[0], 1e-5),
}
DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16}


def check(result: Tensor, exact: Tensor, roundings: int) -> None:
    error = ((result.double() - exact.double()).norm() / exact.double().norm()).item()
    # A long sum of both signs loses a few digits in f32, and cuDNN may round its parts.
    if not error <= max(roundings * torch.finfo(result.dtype).eps, 1e-5):
        raise ArithmeticError(f"PyTorch's result is off by {error}")


@dataclass
class Replay:
    graph: torch.cuda.CUDAGraph
    repeats: int
    inputs: list[Tensor]
    # It may hold other tensors that the graph uses.
    operation: Operation

    @staticmethod
    def capture(operation: Operation, inputs: list[Tensor], repeats: int) -> "Replay":
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            for _ in range(repeats):
                operation(*inputs)
        return Replay(graph, repeats, inputs, operation)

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
    ways: Ways,
    inputs: list[Tensor],
    repeats: int,
    meaning: Callable[[Tensor], Tensor] = lambda result: result,
    roundings: int = 2,
) -> dict[str, Replay]:
    def results(way: Operation, tensors: list[Tensor]) -> list[Tensor]:
        returned = way(*tensors)
        return [meaning(it) for it in (returned if isinstance(returned, tuple) else [returned])]

    torch.backends.cudnn.benchmark = False
    exact = results(ways["PyTorch"], [tensor.double() for tensor in inputs])
    torch.backends.cudnn.benchmark = True
    # These first calls also compile, and run cuDNN's autotuning.
    for way in ways.values():
        for result, wanted in zip(results(way, inputs), exact, strict=True):
            check(result, wanted, roundings)
    return {name: Replay.capture(way, inputs, repeats) for name, way in ways.items()}


def prepare_kernel(name: str, dtype: str, sizes: list[int], repeats: int) -> dict[str, Replay]:
    # Past a few shapes of one function, PyTorch would fall back to eager.
    torch.compiler.reset()
    eager = KERNELS[name]
    ways = {"PyTorch": eager, "PyTorch compiled": torch.compile(eager, dynamic=False)}
    first, second = (torch.randn(sizes, dtype=DTYPES[dtype], device="cuda") for _ in range(2))
    if not name.startswith("argmax"):
        # PyTorch adds the parts of a running sum one after another.
        return prepare(ways, [first, second], repeats, roundings=1000 if "cumsum" in name else 2)
    # bf16 has many ties, so a position is judged by the value there.
    rows = {"argmax-all": first.view(1, -1), "argmax-rows": first}.get(name, first.t())
    return prepare(ways, [first, second], repeats, lambda found: rows.gather(1, found.view(-1, 1)))


def prepare_order(
    name: str, dtype: str, sizes: list[int], repeats: int, settings: list[float]
) -> dict[str, Replay]:
    matrix = torch.randn(sizes, dtype=DTYPES[dtype], device="cuda")
    ways = torch_order.OPERATIONS[name](matrix, *settings)
    return {mode: Replay.capture(way, [], repeats) for mode, way in ways.items()}


def load_resnet(file: str) -> tuple[torch.nn.Module, Tensor]:
    """torchvision's network of the depth that the weights have, and the images."""
    from safetensors.torch import load_file
    from torchvision.models.resnet import BasicBlock, Bottleneck, ResNet

    weights = load_file(file)
    inputs = weights.pop("images")
    firsts = [name for name in weights if name.endswith(".conv1.weight")]
    depths = [sum(name.startswith(f"layer{stage}") for name in firsts) for stage in range(1, 5)]
    network = ResNet(Bottleneck if "layer1.0.conv3.weight" in weights else BasicBlock, depths)
    network.load_state_dict(weights)
    return network.requires_grad_(False).eval().cuda(), inputs.cuda()


def logits(file: str) -> Tensor:
    network, inputs = load_resnet(file)
    return network(inputs)


def prepare_network(file: str) -> dict[str, Replay]:
    from torch.fx.experimental.optimization import fuse

    network, inputs = load_resnet(file)
    folded = fuse(network).requires_grad_(False).half().to(memory_format=torch.channels_last)
    inputs = inputs.half().contiguous(memory_format=torch.channels_last)
    ways = {"PyTorch": folded, "PyTorch compiled": torch.compile(folded, dynamic=False)}
    exact = logits(file)
    torch.backends.cudnn.benchmark = True
    for way in ways.values():
        check(way(inputs), exact, roundings=10)
    return {name: Replay.capture(way, [inputs], 1) for name, way in ways.items()}


def main() -> None:
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    modes: dict[str, Replay] = {}
    for line in sys.stdin:
        request = json.loads(line)
        answer: object
        if request["do"] == "versions":
            answer = {
                "PyTorch": torch.__version__,
                "PyTorch's cuDNN": torch.backends.cudnn.version(),
            }
        elif request["do"] == "logits":
            answer = logits(request["file"]).flatten().tolist()
        elif request["do"].startswith("prepare"):
            modes.clear()
            if request["do"] == "prepare-network":
                modes = prepare_network(request["file"])
            elif request["do"] == "prepare-kernel":
                keys = ["operation", "dtype", "sizes", "repeats"]
                modes = prepare_kernel(*(request[key] for key in keys))
            elif request["do"] == "prepare-order":
                keys = ["operation", "dtype", "sizes", "repeats", "settings"]
                modes = prepare_order(*(request[key] for key in keys))
            else:
                ways, inputs = describe(request["row"], request["sizes"])
                # Winograd's method loses a few more digits.
                roundings = 1000 if request["row"] == "conv-f32" else 2
                modes = prepare(ways, inputs, request["repeats"], roundings=roundings)
            answer = [(name, not name.startswith(ALSO)) for name in modes]
        else:
            answer = modes[request["mode"]].seconds(request["replays"])
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
