"""The cubins of a report, and where on the device their functions were loaded."""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from whystall.inputs import Input
from whystall.limits import Allowance
from whystall.profile.arrays import Floats, sum_by
from whystall.readers.ncu.launch import VOLTA, Launch, Listing, Routine, Site
from whystall.readers.ncu.messages import text
from whystall.symbols.cubin import Cubin, Function
from whystall.symbols.elf import CubinError

# A function is listed again for each kernel that calls it, and for each process.
_FRAMES_ALWAYS_ALLOWED, _FRAMES_FOR_EACH_BYTE = 1 << 20, 2


@dataclass(frozen=True)
class Loaded:
    """A listing, and the address of each of its instructions in one process."""

    listing: Listing
    addresses: NDArray[np.uint64]
    """In rising order."""

    def spread(self, addresses: NDArray[np.uint64], values: Floats) -> Floats | None:
        """The values at our instructions, or None if the keys are not addresses of any."""
        if not len(self.addresses):
            return None
        index = np.minimum(np.searchsorted(self.addresses, addresses), len(self.addresses) - 1)
        ours = self.addresses[index] == addresses
        return sum_by(index[ours], values[ours], len(self.addresses)) if ours.any() else None


@dataclass(eq=False)
class _Module:
    image: bytes = b""
    sm: int = 0
    symbols: dict[int, str] = field(default_factory=dict)
    """By load address. Old reports lack these, and have relocated cubins instead."""
    damage: CubinError | None = None

    @cached_property
    def cubin(self) -> Cubin:
        return Cubin(self.image)

    @cached_property
    def name(self) -> str:
        return f"cubin-{zlib.crc32(self.image):08x}"

    def functions_at(self, addresses: Sequence[int], kernel: str) -> dict[int, Function]:
        functions, known = self.cubin.functions, self._by_address
        if len(addresses) == 1 and kernel in functions:
            return {addresses[0]: functions[kernel]}
        addresses = addresses or self._addresses_by_symbol[kernel]
        return {address: known[address] for address in addresses if address in known}

    @cached_property
    def _by_address(self) -> dict[int, Function]:
        functions = self.cubin.functions
        known = {function.loaded_at: function for function in functions.values() if function.loaded_at}
        return known | {at: functions[name] for at, name in self.symbols.items() if name in functions}

    @cached_property
    def _addresses_by_symbol(self) -> defaultdict[str, list[int]]:
        by_symbol = defaultdict(list)
        for address, function in self._by_address.items():
            by_symbol[function.symbol].append(address)
        return by_symbol


class Modules:
    def __init__(self, sources: Iterable[Any], report: Input) -> None:
        most = _FRAMES_ALWAYS_ALLOWED + _FRAMES_FOR_EACH_BYTE * len(report.data)
        self._frames = Allowance(most, "instructions and inlined calls", report.error)
        self.sources: dict[str, str] = {}
        self.damage: list[str] = []
        self._modules: defaultdict[int, _Module] = defaultdict(_Module)
        self._loaded: dict[tuple[object, ...], Loaded | None] = {}
        # A later source with the same reference adds to the earlier one.
        for source in sources:
            module = self._modules[source.reference]
            module.image = module.image or source.cubin
            module.sm = module.sm or (source.sm >> 16) * 10 + (source.sm & 0xFFFF)
            module.symbols |= {
                function.address: text(function.symbol) for function in source.loaded.functions
            }
            self.sources |= {text(file.path): text(file.text) for file in source.files.files if file.text}

    def load(self, reference: int, launch: Launch, addresses: Sequence[int]) -> Loaded | None:
        """The code of a kernel and of the functions that it calls, which start at these addresses."""
        key = (reference, launch.symbol, *addresses)
        if key not in self._loaded:
            module, self._loaded[key] = self._modules[reference], None
            try:
                if module.image and not module.damage:
                    self._loaded[key] = _load(module, launch, addresses, self._frames)
            except CubinError as error:
                # Kept, so that the cubin is not parsed again for each of its kernels.
                module.damage = error
            if module.damage:
                self.damage.append(f"the cubin of {launch.name} cannot be read ({module.damage})")
        return self._loaded[key]


def _load(module: _Module, launch: Launch, starts: Sequence[int], frames: Allowance) -> Loaded:
    cubin, instruction_size = module.cubin, 8 if 0 < module.sm < VOLTA else 16
    sites, addresses, routines = list[Site](), list[int](), []
    for start, function in sorted(module.functions_at(starts, launch.symbol).items()):
        frames.spend(1)
        if addresses and start <= addresses[-1]:
            continue  # a subroutine, which its caller's code holds
        code, subroutines = cubin.code(function), cubin.subroutines(function)
        if start + len(code) >> 64:
            raise CubinError(f"no code fits at the address {start:#x}")
        offsets = range(0, len(code), instruction_size)
        frames.spend(len(offsets) + len(subroutines))
        names = {inner.start - function.start: cubin.name(inner) for inner in subroutines}
        routines.append(Routine(code, module.sm, slice(len(sites), len(sites) + len(offsets)), names))
        addresses += [start + offset for offset in offsets]
        own_name = cubin.name(function) if function.symbol == launch.symbol else None
        for offset in offsets:
            outermost, *inner = cubin.frames(function, offset)
            frames.spend(len(inner))
            if outermost.function == own_name:
                outermost = outermost._replace(function=launch.name)
            sites.append(Site((outermost, *inner), function.start + offset))
    listing = Listing(sites, module.name, cubin.is_debug_build, routines)
    return Loaded(listing, np.array(addresses, dtype=np.uint64))
