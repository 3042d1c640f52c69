"""Passes tensors between PyTorch and the library whose path is the first argument."""

import ctypes
import re
import sys
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import torch

bridge = ctypes.CDLL(sys.argv[1])
bridge.bytes_in_use.restype = ctypes.c_size_t
bridge.every_library_works.restype = ctypes.c_bool
python = ctypes.pythonapi
python.PyCapsule_GetPointer.restype = ctypes.c_void_p
python.PyCapsule_New.restype = ctypes.py_object
NAMES = {True: b"dltensor_versioned", False: b"dltensor"}
USED = {True: b"used_dltensor_versioned", False: b"used_dltensor"}


def call(function: Callable, *tensors: torch.Tensor, versioned: bool = True) -> torch.Tensor:
    stream = torch.cuda.current_stream().cuda_stream
    pointers = []
    for tensor in tensors:
        capsule = tensor.__dlpack__(stream=stream or 1, max_version=(1, 1) if versioned else None)
        pointers.append(python.PyCapsule_GetPointer(ctypes.py_object(capsule), NAMES[versioned]))
        python.PyCapsule_SetName(ctypes.py_object(capsule), USED[versioned])
    function.restype = ctypes.c_void_p
    result = function(*map(ctypes.c_void_p, [stream, *pointers]))
    assert result
    return torch.from_dlpack(python.PyCapsule_New(ctypes.c_void_p(result), NAMES[versioned], None))


def a_tensor_comes_back_with_no_copy_and_in_order(dtype: torch.dtype, versioned: bool) -> None:
    double = bridge.double_versioned if versioned else bridge.double_legacy
    before = torch.cuda.memory_allocated()
    # The first round compiles a kernel, which would hide a missing wait.
    for value in [1, 3]:
        whole = torch.zeros(4099, 8192, dtype=dtype, device="cuda")
        part = whole[3:].t()
        torch.cuda._sleep(100_000_000)
        part.fill_(value)
        doubled = call(double, part, versioned=versioned)
        assert doubled[-1, -1].item() == 2 * value
        assert (doubled.data_ptr(), doubled.stride()) == (part.data_ptr(), part.stride())
        assert doubled.eq(2 * value).all() and not whole[:3].any()
        del whole, part
        assert torch.cuda.memory_allocated() > before
        del doubled
        assert torch.cuda.memory_allocated() == before


def our_memory_lives_as_long_as_pytorch_holds_it() -> None:
    images, filters, matrix = (
        torch.randn(shape, device="cuda") for shape in [(4, 8, 34, 34), (16, 8, 3, 3), (32, 5)]
    )
    exact = torch.conv2d(images.double(), filters.double()).relu() @ matrix.double()
    result = call(bridge.convolve_and_multiply, images, filters, matrix)
    torch.testing.assert_close(result, exact.float(), rtol=1e-4, atol=1e-3)
    assert bridge.bytes_in_use() >= result.nbytes
    del result
    assert bridge.bytes_in_use() == 0


def no_library_is_in_the_process_twice() -> None:
    assert bridge.every_library_works()
    copies = defaultdict(set)
    pattern = r" (/.*/lib((?:cuda|cudart|cublas|cudnn|nvrtc|nccl)[\w-]*)\.so.*)"
    for path, name in re.findall(pattern, Path("/proc/self/maps").read_text()):
        copies[name].add(path)
    assert {"cuda", "cublasLt", "cudnn", "nvrtc", "nccl"} <= copies.keys(), copies
    assert all(len(paths) == 1 for paths in copies.values()), copies


for stream in [torch.cuda.default_stream(), torch.cuda.Stream()]:
    with torch.cuda.stream(stream):
        a_tensor_comes_back_with_no_copy_and_in_order(torch.bfloat16, versioned=True)
        a_tensor_comes_back_with_no_copy_and_in_order(torch.int32, versioned=False)
        our_memory_lives_as_long_as_pytorch_holds_it()
no_library_is_in_the_process_twice()
