"""A GPU as cudaGetDeviceProperties and cudaDeviceGetAttribute describe it."""

import struct
from collections.abc import Iterable
from typing import NamedTuple

from whystall.hardware.gpu import MAX_BLOCK_THREADS, Gpu
from whystall.sim.launch import MAX_BLOCK, MAX_GRID, WARP
from whystall.sim.textures import images

DEFAULT_SHARED_BYTES = 48 * 1024
"""The shared memory that a block may have without opting in to more."""
STRUCTURE_BYTES = {12: 1032, 13: 1008}
"""The size of cudaDeviceProp, in each version of the runtime that is known."""
DRIVER_VERSION = 13050
"""The newest version of the driver's API that is known."""
DROPPED_FIELDS = (
    *("clockRate", "deviceOverlap", "kernelExecTimeoutEnabled", "computeMode", "maxTexture1DLinear"),
    *("memoryClockRate", "singleToDoublePrecisionPerfRatio", "cooperativeMultiDeviceLaunch"),
)
"""The integers of cudaDeviceProp that CUDA 13 dropped. dropped_fields.py puts them at the structure's end."""
FIRST_BUS = 1
# Programs multiply these two to get the peak bandwidth, so the memory's clock is set to make that right.
_BUS_BITS, _TRANSFERS_PER_CYCLE = 512, 2
_ACCESS_POLICY_WINDOW_BYTES = (1 << 27) - 4096
_VIRTUAL_MEMORY, _SHARES_BY_FILE_DESCRIPTOR, _COMPRESSION, _TENSOR_MAPS = 102, 103, 107, 127
FILE_DESCRIPTOR = 1
"""The one cudaMemAllocationHandleType by which memory is shared between processes."""


class _Field(NamedTuple):
    name: str
    layout: str
    attribute: int | None
    """The field's number in cudaDeviceAttr, if it has one."""
    value: int | bytes = 0
    last_version: int = max(STRUCTURE_BYTES)


def _fields(gpu: Gpu, device: int) -> list[_Field]:
    """List the fields of cudaDeviceProp in order. Features that are not simulated are 0."""
    major, minor = divmod(round(gpu.compute_capability * 10), 10)
    memory_khz = round(gpu.dram_gb_per_second * 1e6 * 8 / _BUS_BITS / _TRANSFERS_PER_CYCLE)
    return [
        _Field("name", "256s", None, gpu.name.encode()[:255]),
        _Field("uuid, luid, luidDeviceNodeMask", "28s", None, uuid(device)),
        _Field("totalGlobalMem", "N", None, gpu.memory_bytes),
        _Field("sharedMemPerBlock", "N", 8, DEFAULT_SHARED_BYTES),
        _Field("regsPerBlock", "i", 12, min(gpu.registers_per_sm, 1 << 16)),
        _Field("warpSize", "i", 10, WARP),
        _Field("memPitch", "N", 11, 2**31 - 1),
        _Field("maxThreadsPerBlock", "i", 1, MAX_BLOCK_THREADS),
        *(_Field("maxThreadsDim", "i", 2 + axis, limit) for axis, limit in enumerate(MAX_BLOCK)),
        *(_Field("maxGridSize", "i", 5 + axis, limit) for axis, limit in enumerate(MAX_GRID)),
        _Field("clockRate", "i", 13, round(gpu.clock_mhz * 1000), last_version=12),
        _Field("totalConstMem", "N", 9, 1 << 16),
        _Field("major", "i", 75, major),
        _Field("minor", "i", 76, minor),
        _Field("textureAlignment", "N", 14, 512),
        _Field("texturePitchAlignment", "N", 51, 32),
        _Field("deviceOverlap", "i", 15, 1, last_version=12),
        _Field("multiProcessorCount", "i", 16, gpu.sm_count),
        _Field("kernelExecTimeoutEnabled", "i", 17, last_version=12),
        _Field("integrated", "i", 18),
        _Field("canMapHostMemory", "i", 19, 1),
        _Field("computeMode", "i", 20, last_version=12),
        *_image_limits(),
        _Field("surfaceAlignment", "N", 30, 512),
        _Field("concurrentKernels", "i", 31, 1),
        _Field("ECCEnabled", "i", 32),
        _Field("pciBusID", "i", 33, FIRST_BUS + device),
        _Field("pciDeviceID, pciDomainID, tccDriver", "12s", None, b""),
        _Field("asyncEngineCount", "i", 40, 2),
        _Field("unifiedAddressing", "i", 41, 1),
        _Field("memoryClockRate", "i", 36, memory_khz, last_version=12),
        _Field("memoryBusWidth", "i", 37, _BUS_BITS),
        _Field("l2CacheSize", "i", 38, gpu.l2_bytes),
        _Field("persistingL2CacheMaxSize", "i", 108, gpu.l2_bytes * 3 // 4 if major >= 8 else 0),
        _Field("maxThreadsPerMultiProcessor", "i", 39, gpu.threads_per_sm),
        _Field("streamPrioritiesSupported", "i", 78, 1),
        _Field("globalL1CacheSupported", "i", 79, 1),
        _Field("localL1CacheSupported", "i", 80, 1),
        _Field("sharedMemPerMultiprocessor", "N", 81, gpu.shared_bytes_per_sm),
        _Field("regsPerMultiprocessor", "i", 82, gpu.registers_per_sm),
        _Field("managedMemory", "i", 83, 1),
        _Field("isMultiGpuBoard, multiGpuBoardGroupID, hostNativeAtomicSupported", "12s", None, b""),
        _Field("singleToDoublePrecisionPerfRatio", "i", 87, round(gpu.lanes.fp32 / gpu.lanes.fp64), 12),
        _Field("pageableMemoryAccess", "i", 88),
        _Field("concurrentManagedAccess", "i", 89, 1),
        _Field("computePreemptionSupported", "i", 90, 1),
        _Field("canUseHostPointerForRegisteredMem", "i", 91),
        _Field("cooperativeLaunch", "i", 95, 1),
        _Field("cooperativeMultiDeviceLaunch", "i", 96, last_version=12),
        _Field("sharedMemPerBlockOptin", "N", 97, gpu.shared_bytes_per_block),
        _Field("pageableMemoryAccessUsesHostPageTables, directManagedMemAccessFromHost", "8s", None, b""),
        _Field("maxBlocksPerMultiProcessor", "i", 106, gpu.blocks_per_sm),
        _Field("accessPolicyMaxWindowSize", "i", 109, _ACCESS_POLICY_WINDOW_BYTES if major >= 8 else 0),
        _Field("reservedSharedMemPerBlock", "N", 111, gpu.shared_bytes_reserved),
        _Field("hostRegisterSupported", "i", 99, 1),
        _Field("sparse arrays, read-only registration, timeline semaphores", "12s", None, b""),
        _Field("memoryPoolsSupported", "i", 115, 1),
        _Field("RDMA", "12s", None, b""),
        _Field("memoryPoolSupportedHandleTypes", "i", 119, FILE_DESCRIPTOR),
        _Field("deferredMappingCudaArraySupported", "i", 121),
        _Field("ipcEventSupported", "i", 125, 1),
        _Field("clusterLaunch", "i", 120, major >= 9),
    ]


def uuid(device: int) -> bytes:
    return f"whystall {device:07}".encode()


def _image_limits() -> list[_Field]:
    """List the largest sizes of each kind of texture and surface, with the attribute of each size."""
    plane, layered = images.MAX_SIZES[2], images.MAX_LAYERED_SIZE
    layers, cube_layers = images.MAX_LAYERS, images.MAX_LAYERS // images.FACES * images.FACES
    limits: dict[str, Iterable[tuple[int, int]]] = {
        "maxTexture1D": zip([21], images.MAX_SIZES[1], strict=True),
        "maxTexture1DMipmap": [(77, layered)],
        "maxTexture1DLinear": [(69, images.MAX_LINEAR_TEXELS)],
        "maxTexture2D": zip([22, 23], plane, strict=True),
        "maxTexture2DMipmap": [(73, layered), (74, layered)],
        "maxTexture2DLinear": [(70, plane[0]), (71, 65_000), (72, (1 << 21) - images.PITCH_ALIGNMENT)],
        "maxTexture2DGather": [(45, layered), (46, layered)],
        "maxTexture3D": zip([24, 25, 26], images.MAX_SIZES[3], strict=True),
        "maxTexture3DAlt": [(47, 0), (48, 0), (49, 0)],
        "maxTextureCubemap": [(52, layered)],
        "maxTexture1DLayered": [(42, layered), (43, layers)],
        "maxTexture2DLayered": [(27, layered), (28, layered), (29, layers)],
        "maxTextureCubemapLayered": [(53, layered), (54, cube_layers)],
        "maxSurface1D": [(55, layered)],
        "maxSurface2D": zip([56, 57], plane, strict=True),
        "maxSurface3D": zip([58, 59, 60], images.MAX_SIZES[3], strict=True),
        "maxSurface1DLayered": [(61, layered), (62, layers)],
        "maxSurface2DLayered": [(63, layered), (64, layered), (65, layers)],
        "maxSurfaceCubemap": [(66, layered)],
        "maxSurfaceCubemapLayered": [(67, layered), (68, cube_layers)],
    }
    fields = [
        _Field(name, "i", attribute, size) for name, sizes in limits.items() for attribute, size in sizes
    ]
    return [each._replace(last_version=12) if each.name == "maxTexture1DLinear" else each for each in fields]


def structure(gpu: Gpu, device: int, version: int) -> bytes:
    fields = _fields(gpu, device)
    dropped = {field.name: field for field in fields if version > field.last_version}
    start = _packed([field for field in fields if field.name not in dropped])
    end = _packed([dropped[name] for name in DROPPED_FIELDS if name in dropped])
    return start.ljust(STRUCTURE_BYTES[version] - len(end), b"\0") + end


def _packed(fields: list[_Field]) -> bytes:
    return struct.pack("".join(field.layout for field in fields), *(field.value for field in fields))


def attribute(gpu: Gpu, device: int, number: int) -> int | bytes:
    values = {field.attribute: field.value for field in _fields(gpu, device)}
    values |= {_VIRTUAL_MEMORY: True, _SHARES_BY_FILE_DESCRIPTOR: True, _COMPRESSION: can_compress(gpu)}
    return (values | {_TENSOR_MAPS: gpu.compute_capability >= 9}).get(number, 0)


def can_compress(gpu: Gpu) -> bool:
    """Compressible memory came with Ampere."""
    return gpu.compute_capability >= 8
