"""What PyTorch does to CUDA tensors and has no CPU kernel for, written in simpler operators."""

import ctypes
import sys
import warnings
from collections.abc import Callable
from typing import Any

from .hooks import replace, wrap
from .torch_hooks import backend

torch: Any = sys.modules["torch"]

# PyTorch has these in simpler operators itself.
_DECOMPOSED = (
    "_fused_dropout",
    "_fused_rms_norm_backward",
    "_log_softmax",
    "_log_softmax_backward_data",
    "_softmax",
    "_softmax_backward_data",
    # The CPU's kernels of these would keep statistics and sums in 16 bits, where a GPU's use 32.
    "native_layer_norm",
    "native_layer_norm_backward",
    "embedding_dense_backward",
)
# PyTorch undoes its registrations as soon as nothing refers to it.
_library = torch.library.Library("aten", "IMPL")


def register() -> None:
    operators: dict[str, Callable[..., Any]] = {
        name: torch._decomp.decomposition_table[getattr(torch.ops.aten, name).default] for name in _DECOMPOSED
    }
    operators |= {"histc": _histogram, "set_": lambda tensor: tensor.set_(tensor.new_empty(0))}
    products = "mm", "bmm", "addmm", "baddbmm"
    for overload in ("dtype", "dtype_out"):
        operators |= {f"{name}.{overload}": _in_wider_type(getattr(torch, name)) for name in products}
    operators |= dict.fromkeys(["_use_cudnn_ctc_loss", "_use_cudnn_ctc_loss.Tensor"], lambda *_: False)
    operators |= dict.fromkeys(["_use_miopen_ctc_loss", "_use_miopen_ctc_loss.Tensor"], lambda *_: False)
    cells = {"_thnn_fused_lstm_cell": _lstm_cell, "_thnn_fused_gru_cell": _gru_cell}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name, function in (operators | cells).items():
            _library.impl(name, function, "CUDA")
        # Autograd then sees the simpler operators, and needs no fused kernel for the way back.
        for name, function in cells.items():
            _library.impl(name, function, "AutogradCUDA")
    _allocate_storages_as_tensors()


def _in_wider_type(product: Callable[..., Any]) -> Callable[..., Any]:
    def multiply(*args: Any, out: Any = None, **factors: Any) -> Any:
        *operands, out_dtype = args
        result = product(*(each.float() for each in operands), **factors).to(out_dtype)
        return result if out is None else out.resize_(result.shape).copy_(result)

    return multiply


def _histogram(values: Any, *args: Any) -> Any:
    """The CPU's takes no integers."""
    floats = values if values.dtype == torch.float32 else values.double()
    return torch.histc(floats, *args, out=floats.new_empty(0)).to(values.dtype)


def _biased(gates: Any, bias: Any) -> Any:
    return gates if bias is None else gates + bias


def _lstm_cell(inputs: Any, hidden: Any, cell: Any, input_bias: Any = None, hidden_bias: Any = None) -> Any:
    gates = _biased(inputs, input_bias) + _biased(hidden, hidden_bias)
    entering, kept, candidate, leaving = gates.chunk(4, 1)
    cell = kept.sigmoid() * cell + entering.sigmoid() * candidate.tanh()
    return leaving.sigmoid() * cell.tanh(), cell, gates


def _gru_cell(inputs: Any, hidden: Any, state: Any, input_bias: Any = None, hidden_bias: Any = None) -> Any:
    from_input, from_state = _biased(inputs, input_bias).chunk(3, 1), _biased(hidden, hidden_bias).chunk(3, 1)
    reset, update = ((from_input[gate] + from_state[gate]).sigmoid() for gate in (0, 1))
    candidate = (from_input[2] + reset * from_state[2]).tanh()
    return candidate + update * (state - candidate), update


def _allocate_storages_as_tensors() -> None:
    """A CPU build refuses to make a CUDA storage, as `torch.load` does, or to resize one."""
    original = torch.UntypedStorage.__new__

    def new_storage(cls: type, *args: Any, device: Any = None, **kwargs: Any) -> Any:
        if device is None or torch.device(device).type != "cuda":
            return original(cls, *args, **kwargs, **({} if device is None else {"device": device}))
        (content,) = args or (0,)
        make = torch.empty if isinstance(content, int) else torch.tensor
        return make(content, dtype=torch.uint8, device=device).untyped_storage()

    replace(torch.UntypedStorage, __new__=staticmethod(new_storage))

    @wrap(torch.UntypedStorage, "resize_")
    def resize(original: Callable[[Any, int], Any], storage: Any, size: int) -> Any:
        if storage.device.type != "cuda":
            return original(storage, size)
        if not storage.resizable():
            raise RuntimeError("Trying to resize storage that is not resizable")
        resized, kept = torch.UntypedStorage(size, device="cuda"), min(size, storage.nbytes())
        ctypes.memmove(resized.data_ptr(), storage.data_ptr(), kept)
        backend().whystall_swap_memory(ctypes.c_void_p(storage._cdata), ctypes.c_void_p(resized._cdata))
        return storage
