"""Runs a PTX kernel on this machine's GPU, through NVIDIA's driver."""

import ctypes
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p
from functools import cache

_ERROR_LOG, _ERROR_LOG_BYTES = 5, 6


class DriverError(Exception):
    pass


@cache
def _driver():
    library, context = ctypes.CDLL("libcuda.so.1"), c_void_p()
    statuses = (
        library.cuInit(0),
        library.cuDevicePrimaryCtxRetain(byref(context), 0),
        library.cuCtxSetCurrent(context),
    )
    if any(statuses):
        raise DriverError(f"the driver did not start: {statuses}")
    return library


def _call(name, *arguments):
    if status := getattr(_driver(), name)(*arguments):
        raise DriverError(f"{name} returned {status}")


def _load(text):
    module, log = c_void_p(), ctypes.create_string_buffer(4096)
    options = (c_int * 2)(_ERROR_LOG, _ERROR_LOG_BYTES)
    values = (c_void_p * 2)(ctypes.addressof(log), len(log))
    if _driver().cuModuleLoadDataEx(byref(module), text.encode(), 2, options, values):
        raise DriverError(log.value.decode())
    return module


def launch_on_gpu(text, grid, block, arrays):
    """Launch the kernel `k` with the address of each array, or null for None, and copy the arrays back."""
    module, kernel = _load(text), c_void_p()
    _call("cuModuleGetFunction", byref(kernel), module, b"k")
    addresses = [c_uint64() for _ in arrays]
    copied = [(address, array) for address, array in zip(addresses, arrays, strict=True) if array is not None]
    for address, array in copied:
        _call("cuMemAlloc_v2", byref(address), c_size_t(array.nbytes))
        _call("cuMemcpyHtoD_v2", address, c_void_p(array.ctypes.data), c_size_t(array.nbytes))
    parameters = (c_void_p * len(arrays))(*map(ctypes.addressof, addresses))
    _call("cuLaunchKernel", kernel, grid, 1, 1, block, 1, 1, 0, None, parameters, None)
    _call("cuCtxSynchronize")
    for address, array in copied:
        _call("cuMemcpyDtoH_v2", c_void_p(array.ctypes.data), address, c_size_t(array.nbytes))
        _call("cuMemFree_v2", address)
    _call("cuModuleUnload", module)
