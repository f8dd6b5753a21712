"""CuPy's `Generator` draws with NumPy, as its kernels come as machine code and would fail without a word."""

import inspect
import sys
from collections.abc import Callable
from typing import Any

from . import simulator
from .hooks import replace

cupy: Any = sys.modules["cupy"]
numpy: Any = sys.modules["numpy"]

# Only CuPy lets these take a type. It is their fourth argument.
_WITHOUT_TYPE = ("beta", "uniform")


def draw_on_host() -> None:
    names = ("XORWOW", "MRG32k3a", "Philox4x3210")
    replace(cupy.random, Generator=Generator, default_rng=default_rng, **dict.fromkeys(names, BitGenerator))


class BitGenerator(cupy.random.BitGenerator):  # type: ignore[misc]
    def __init__(self, seed: Any = None, *, size: int = -1) -> None:
        super().__init__(seed)
        self.on_host = numpy.random.default_rng(seed)

    def random_raw(self, size: Any = None, output: bool = True) -> Any:
        values = _draw(self.on_host, "integers", -(2**31), 2**31, size, numpy.int32)
        return values if output else None


class Generator:
    def __init__(self, bit_generator: BitGenerator) -> None:
        self.bit_generator = bit_generator

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_") or name == "bit_generator" or not hasattr(numpy.random.Generator, name):
            raise AttributeError(f"'Generator' object has no attribute '{name}'")
        return lambda *args, **kwargs: _draw(self.bit_generator.on_host, name, *args, **kwargs)


def default_rng(seed: Any = None) -> Generator:
    if isinstance(seed, Generator):
        return seed
    return Generator(seed if isinstance(seed, BitGenerator) else BitGenerator(seed))


def _draw(generator: Any, name: str, *args: Any, **kwargs: Any) -> Any:
    simulator.request("HostWork", library="CuPy", names=[f"Generator.{name}"])
    draw, dtype = getattr(generator, name), None
    if name in _WITHOUT_TYPE:
        args, dtype = args[:3], kwargs.pop("dtype", args[3] if len(args) > 3 else None)
    given = inspect.signature(draw).bind(*args, **kwargs).arguments
    on_host = {key: each.get() if isinstance(each, cupy.ndarray) else each for key, each in given.items()}
    values = draw(**on_host)
    if given.get("out") is None:
        return cupy.asarray(values, dtype)
    given["out"].set(values)
    return given["out"]
