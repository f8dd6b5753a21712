"""The old types such as `torch.cuda.FloatTensor`. A CPU build has them, but makes no tensor of them."""

import sys
from collections.abc import Callable
from typing import Any

from .hooks import replace, wrap

torch: Any = sys.modules["torch"]

_NAMES = ("BFloat16", "Bool", "Byte", "Char", "Double", "Float", "Half", "Int", "Long", "Short")


class _TensorType(type):
    original: Any

    def __call__(cls, *args: Any, device: Any = None, **kwargs: Any) -> Any:
        return torch.empty(0, dtype=cls.dtype, device=device or "cuda").new(*args, **kwargs)

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, cls.original)

    def __getattr__(cls, name: str) -> Any:
        return getattr(cls.original, name)


def provide_tensor_types() -> None:
    for name in (f"{element}Tensor" for element in _NAMES):
        # `Tensor.type` knows a type by its whole name.
        made = _TensorType(f"torch.cuda.{name}", (), {"original": getattr(torch.cuda, name)})
        replace(torch.cuda, **{name: made})

    is_default = False

    @wrap(torch._C, "_set_default_tensor_type")
    def set_default(original: Callable[[Any], None], kind: Any) -> None:
        nonlocal is_default
        was_default, is_default = is_default, isinstance(kind, _TensorType)
        original(getattr(torch, kind.original.__name__) if is_default else kind)
        if is_default or was_default:
            torch.set_default_device("cuda" if is_default else None)
