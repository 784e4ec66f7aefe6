"""The Python half of the stand-in GPU: ``torch.cuda``, cuDNN's LSTM, graphs and NCCL."""

import atexit
import importlib.util
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

_PROPERTIES = SimpleNamespace(name="stand-in", major=8, minor=0, total_memory=16 * 2**30)


class Counts(NamedTuple):
    launches: int
    waits: int


def counts() -> Counts:
    """What this process has asked of the device so far."""
    return Counts(*torch.ops.standin.counts())


def install(gpus: int) -> None:
    os.environ["TORCHDYNAMO_DISABLE"] = "1"
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    _replace(
        torch.cuda,
        is_available=lambda: True,
        device_count=lambda: gpus,
        current_device=torch._C._accelerator_getDeviceIndex,
        set_device=torch.accelerator.set_device_index,
        _exchange_device=torch._C._accelerator_exchangeDevice,
        _maybe_exchange_device=torch._C._accelerator_exchangeDevice,
        get_device_properties=lambda device=None: _PROPERTIES,
        is_bf16_supported=lambda including_emulation=True: True,
        get_rng_state=lambda device="cuda": torch.get_rng_state(),
        set_rng_state=_nothing,
        _lazy_init=_nothing,
        reset_peak_memory_stats=_nothing,
        synchronize=lambda device=None: torch.empty(1, device="cuda").item(),
        ByteTensor=partial(torch.empty, dtype=torch.uint8, device="cuda"),
        DoubleTensor=partial(torch.empty, dtype=torch.float64, device="cuda"),
        Stream=_Stream,
        current_stream=lambda device=None: _Stream(),
        max_memory_allocated=lambda device=None: 0,
        stream=nullcontext,
        CUDAGraph=_Graph,
        graph=_capture,
    )
    _replace(torch.cuda.graphs, graph_pool_handle=_nothing)
    _replace(torch.UntypedStorage, __new__=_new_storage)
    _replace(torch.backends.cudnn, is_acceptable=lambda tensor: False)
    _replace(torch._VF, lstm=_lstm, lstm_cell=_lstm_cell)
    start = torch.distributed.init_process_group
    _replace(torch.distributed, init_process_group=partial(_start_with_gloo, start))
    atexit.register(_report)
    if importlib.util.find_spec("triton"):
        _interpret_triton()


def _interpret_triton() -> None:
    """A kernel becomes one operation of the device, so that it is counted and can be captured."""
    os.environ["TRITON_INTERPRET"] = "1"
    from triton.runtime.interpreter import GridExecutor

    interpret, calls = GridExecutor.__call__, []

    def on_host(tensors: list[Tensor], call: int) -> None:
        (executor, arguments, options), twins = calls[call], iter(tensors)
        interpret(executor, *(next(twins) if x is Tensor else x for x in arguments), **options)

    def launch(executor: Any, *arguments: Any, **options: Any) -> None:
        calls.append((executor, [Tensor if torch.is_tensor(x) else x for x in arguments], options))
        torch.ops.standin.kernel(
            [x.detach() for x in arguments if torch.is_tensor(x)], len(calls) - 1
        )

    torch.library.impl("standin::kernel", "CPU", on_host)
    GridExecutor.__call__ = launch


def _replace(owner: object, **attributes: Callable[..., object]) -> None:
    # torch._dynamo, which the optimizers import, refuses one function under two names.
    for name, value in attributes.items():
        setattr(owner, name, value if isinstance(value, type) else partial(value))


def _nothing(*arguments: object, **options: object) -> None:
    pass


def _new_storage(kind: type[Any], *arguments: Any, **options: Any) -> Any:
    """``torch.load`` and ``deepcopy`` ask for bare memory, which a CPU build refuses for CUDA."""
    if torch.device(options.get("device") or "cpu").type != "cuda":
        return torch._C.StorageBase.__new__(kind, *arguments, **options)
    return torch.empty(arguments or 0, dtype=torch.uint8, **options).untyped_storage()


def _start_with_gloo(start: Callable[..., None], backend: object = None, **options: Any) -> None:
    start("gloo", **options)


def _report() -> None:
    launches, waits = counts()
    if launches:
        print(f"stand-in GPU: {launches} launches, {waits} waits", file=sys.stderr)


class _Stream:
    __init__ = _nothing
    wait_stream = synchronize = _nothing


class _Graph:
    number: int

    def replay(self) -> None:
        torch.ops.standin.replay(self.number)


@contextmanager
def _capture(graph: _Graph, **options: object) -> Iterator[None]:
    graph.number = torch.ops.standin.begin_capture()
    try:
        yield
    finally:
        torch.ops.standin.end_capture()


class _Twin(torch.autograd.Function):
    """The same memory on another device, which counts as neither a launch nor a wait."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor, device: torch.device) -> Any:
        ctx.device = tensor.device
        return torch.ops.standin.twin(tensor, device)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return torch.ops.standin.twin(gradient, ctx.device), None


def _lstm(*arguments: Any) -> Any:
    """As cuDNN's: autocast means fp16 whatever its type, and only training has a backward pass."""
    if not arguments[0].is_cuda:
        return torch.lstm(*arguments)
    results = _on_host(torch.lstm, arguments, torch.float16)
    is_packed = isinstance(arguments[1], Tensor)
    is_training = arguments[7 if is_packed else 6]
    for result in results:
        if result.requires_grad and not is_training:
            result.register_hook(_refuse_backward)
    return results


def _refuse_backward(gradient: Tensor) -> None:
    raise RuntimeError("cudnn RNN backward can only be called in training mode")


def _lstm_cell(*arguments: Any) -> Any:
    if not arguments[0].is_cuda:
        return torch.lstm_cell(*arguments)
    return _on_host(torch.lstm_cell, arguments, torch.get_autocast_dtype("cuda"))


def _on_host(function: Callable[..., Any], arguments: Any, autocast_dtype: torch.dtype) -> Any:
    """``function`` in at least 32 bits, with inputs and results rounded to the device's type."""
    device, dtype = arguments[0].device, arguments[0].dtype
    floats = [x for x in tree_leaves(arguments) if isinstance(x, Tensor) and x.is_floating_point()]
    if any(x.device != device for x in floats):
        raise RuntimeError("Input, hidden and parameter tensors are not at the same device")
    if torch.is_autocast_enabled("cuda") and dtype != torch.float64:
        dtype = autocast_dtype
    elif any(x.dtype != dtype for x in floats):
        raise RuntimeError("Input, hidden and parameter tensors are not the same dtype")

    def to_host(x: Tensor) -> Any:
        if not x.is_floating_point():
            return x
        host = _Twin.apply(x.to(dtype), torch.device("cpu"))
        return host.to(torch.promote_types(dtype, torch.float32))

    results = function(*tree_map_only(Tensor, to_host, arguments))
    return tuple(_Twin.apply(x.to(dtype), device) for x in results)
