// Calls each family of the runtime's functions, and prints the line of every answer that is wrong.
#include <thread>
#include <vector>

#include "checks.h"

struct Odd {
    char tag;
    double scale;
    short offsets[3];
};
__device__ int table[4] = {1, 2, 3, 4};
__managed__ int counter = 7;

__global__ void add(int *to, int amount) { atomicAdd(to, amount); }
__global__ void unpack(char first, Odd odd, int *out) { *out = first + odd.tag * odd.scale + odd.offsets[2]; }
__global__ void use_shared(int *out, int last) {
    extern __shared__ volatile int words[];
    words[last] = 5;
    *out = words[last] + table[0];
}

__global__ void __launch_bounds__(64) bounded() {}
__global__ void hungry(volatile int *words) {
    int kept[100];
#pragma unroll
    for (int i = 0; i < 100; i++) kept[i] = words[i];
#pragma unroll
    for (int i = 0; i < 100; i++) words[i] = kept[i];
}

void refusals(int *out) {
    bounded<<<1, 128>>>();
    FAILS(cudaPeekAtLastError(), cudaErrorInvalidValue);
    hungry<<<1, 1024>>>(out);
    FAILS(cudaPeekAtLastError(), cudaErrorLaunchOutOfResources);
    FAILS(cudaLaunchCooperativeKernel((void *)bounded, 100000, 32, nullptr), cudaErrorCooperativeLaunchTooLarge);
    FAILS(cudaMemcpyToSymbol(table, out, 4, 0, cudaMemcpyDeviceToHost), cudaErrorInvalidMemcpyDirection);
    FAILS(cudaMemcpyFromSymbol(out, table, 4, 0, cudaMemcpyHostToDevice), cudaErrorInvalidMemcpyDirection);
    FAILS(cudaDeviceSetLimit((cudaLimit)99, 1), cudaErrorUnsupportedLimit);
    cudaEvent_t untimed;
    float time;
    OK(cudaEventCreateWithFlags(&untimed, cudaEventDisableTiming));
    OK(cudaEventRecord(untimed));
    FAILS(cudaEventElapsedTime(&time, untimed, untimed), cudaErrorInvalidResourceHandle);
}

void carveouts() {
    // With the driver's 1 KiB, a block takes 16 KiB.
    auto resident = [] {
        int blocks;
        return cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, bounded, 32, 15 << 10) ? -1 : blocks;
    };
    HOLDS(resident() == 164 / 16);
    HOLDS(!cudaDeviceSetCacheConfig(cudaFuncCachePreferEqual) && resident() == 100 / 16);
    HOLDS(!cudaFuncSetCacheConfig(bounded, cudaFuncCachePreferL1) && resident() == 1);
    HOLDS(!cudaFuncSetAttribute(bounded, cudaFuncAttributePreferredSharedMemoryCarveout, 25) && resident() == 4);
    cudaFuncAttributes of;
    HOLDS(!cudaFuncGetAttributes(&of, bounded) && of.preferredShmemCarveout == 25);
    FAILS(cudaFuncSetAttribute(bounded, cudaFuncAttributePreferredSharedMemoryCarveout, 101), cudaErrorInvalidValue);
}

void memory() {
    char *rows, host[3][4], *pinned;
    size_t pitch, before, after, total;
    OK(cudaMemGetInfo(&before, &total));
    OK(cudaMallocPitch(&rows, &pitch, 4, 3));
    OK(cudaMemGetInfo(&after, &total));
    HOLDS(before - after == 3 * pitch);
    OK(cudaMemset(rows, 1, 3 * pitch));
    OK(cudaMemset2D(rows + pitch, pitch, 9, 2, 2));
    OK(cudaMemcpy2DAsync(host, 4, rows, pitch, 4, 3, cudaMemcpyDeviceToHost));
    HOLDS(!memcmp(host, "\1\1\1\1\11\11\1\1\11\11\1\1", 12));
    OK(cudaHostAlloc(&pinned, 8, cudaHostAllocMapped));
    cudaPointerAttributes of;
    HOLDS(!cudaPointerGetAttributes(&of, rows + 1) && of.type == cudaMemoryTypeDevice && !of.hostPointer);
    HOLDS(!cudaPointerGetAttributes(&of, pinned) && of.type == cudaMemoryTypeHost && of.hostPointer == pinned);
    HOLDS(!cudaPointerGetAttributes(&of, &counter) && of.type == cudaMemoryTypeManaged);
    HOLDS(!cudaPointerGetAttributes(&of, host) && of.type == cudaMemoryTypeUnregistered);
    FAILS(cudaMemcpy(host, rows, 4, cudaMemcpyHostToDevice), cudaErrorInvalidValue);
    FAILS(cudaFree(pinned), cudaErrorInvalidValue);
    OK(cudaFreeHost(pinned));
    OK(cudaFree(rows));
    FAILS(cudaFree(rows), cudaErrorInvalidValue);
    FAILS(cudaMalloc(&rows, total + 1), cudaErrorMemoryAllocation);
    OK(cudaFree(nullptr));
}

void large_and_registered() {
    // Copies of this size do not pass through the socket.
    const int count = 3 << 20;
    std::vector<int> there(count), back(count);
    for (int i = 0; i < count; i++) there[i] = i;
    int *device, *mapped;
    OK(cudaMalloc(&device, 4 * count));
    OK(cudaMemcpy(device, there.data(), 4 * count, cudaMemcpyHostToDevice));
    OK(cudaMemcpy(back.data(), device, 4 * count, cudaMemcpyDeviceToHost));
    HOLDS(there == back);
    OK(cudaHostRegister(&back[1], 40, cudaHostRegisterMapped));
    FAILS(cudaHostRegister(&back[2], 4, 0), cudaErrorHostMemoryAlreadyRegistered);
    OK(cudaHostGetDevicePointer(&mapped, &back[3], 0));
    for (int i = 0; i < 3; i++) add<<<1, 1>>>(mapped, 100), cudaDeviceSynchronize(), back[3] *= 2;
    HOLDS(back[3] == 1424);
    OK(cudaHostUnregister(&back[1]));
    FAILS(cudaHostUnregister(&back[1]), cudaErrorHostMemoryNotRegistered);
}

void pools_and_hints(int *managed) {
    cudaMemPoolProps properties = {cudaMemAllocationTypePinned, cudaMemHandleTypeNone, {cudaMemLocationTypeDevice}};
    cudaMemPool_t pool;
    void *first, *second;
    size_t used, peak;
    OK(cudaMemPoolCreate(&pool, &properties));
    OK(cudaMallocFromPoolAsync(&first, 100, pool, 0));
    OK(cudaMallocFromPoolAsync(&second, 20, pool, 0));
    OK(cudaFreeAsync(first, 0));
    HOLDS(!cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemCurrent, &used) && used == 20);
    HOLDS(!cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemHigh, &peak) && peak == 120);
    OK(cudaMemPoolDestroy(pool));
    int place;
    OK(cudaMemPrefetchAsync(managed, 4, {cudaMemLocationTypeHost}, 0));
    OK(cudaMemRangeGetAttribute(&place, 4, cudaMemRangeAttributeLastPrefetchLocation, managed, 4));
    HOLDS(place == cudaCpuDeviceId);
    OK(cudaMemAdvise(managed, 4, cudaMemAdviseSetPreferredLocation, {cudaMemLocationTypeDevice, 0}));
    HOLDS(!cudaMemRangeGetAttribute(&place, 4, cudaMemRangeAttributePreferredLocation, managed, 4) && place == 0);
    FAILS(cudaMemPrefetchAsync(second, 4, {cudaMemLocationTypeHost}, 0), cudaErrorInvalidValue);
}

void symbols() {
    int *address, values[4], ten = 10;
    size_t size;
    OK(cudaMemcpyToSymbol(table, &ten, 4, 8));
    OK(cudaGetSymbolAddress((void **)&address, table));
    add<<<1, 2>>>(address + 3, 3);
    OK(cudaMemcpyFromSymbol(values, table, 16));
    HOLDS(values[0] == 1 && values[2] == 10 && values[3] == 10);
    HOLDS(!cudaGetSymbolSize(&size, table) && size == 16);
    HOLDS(!cudaMemcpyFromSymbol(values, counter, 4) && values[0] == 7);
    FAILS(cudaGetSymbolSize(&size, ten), cudaErrorInvalidSymbol);
}

void launches(int *out) {
    unpack<<<1, 1>>>(1, {2, 10.0, {0, 0, 300}}, out);
    HOLDS(!cudaDeviceSynchronize() && *out == 321);
    int amount = 1;
    void *arguments[] = {&out, &amount};
    OK(cudaLaunchKernel((void *)add, dim3(2, 1, 2), dim3(1, 3), arguments));
    cudaLaunchAttribute together = {cudaLaunchAttributeCooperative};
    together.val.cooperative = 1;
    cudaLaunchConfig_t configuration = {2, 5, 0, 0, &together, 1};
    OK(cudaLaunchKernelEx(&configuration, add, out, 100));
    HOLDS(!cudaDeviceSynchronize() && *out == 321 + 12 + 1000);
    use_shared<<<1, 1, 60000>>>(out, 14999);
    FAILS(cudaPeekAtLastError(), cudaErrorInvalidValue);
    OK(cudaFuncSetAttribute(use_shared, cudaFuncAttributeMaxDynamicSharedMemorySize, 60000));
    use_shared<<<1, 1, 60000>>>(out, 14999);
    HOLDS(!cudaDeviceSynchronize() && *out == 6);
    cudaFuncAttributes of;
    HOLDS(!cudaFuncGetAttributes(&of, use_shared) && of.maxDynamicSharedSizeBytes == 60000 && of.ptxVersion == 80);
    // This is cudaFuncAttributeSharedMemoryMode, which older headers lack. Its mode 2 allows any size that fits.
    OK(cudaFuncSetAttribute(use_shared, cudaFuncAttribute(16), 2));
    use_shared<<<1, 1, 100000>>>(out, 24999);
    HOLDS(!cudaGetLastError() && !cudaDeviceSynchronize());
}

void streams(int *out) {
    cudaStream_t stream;
    cudaEvent_t events[3];
    float first, both;
    OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    for (cudaEvent_t &event : events) OK(cudaEventCreate(&event));
    FAILS(cudaEventElapsedTime(&first, events[0], events[1]), cudaErrorInvalidResourceHandle);
    OK(cudaMemsetAsync(out, 0, 4, stream));
    for (cudaEvent_t event : events) {
        add<<<1, 1, 0, stream>>>(out, 1);
        OK(cudaEventRecord(event, stream));
        OK(cudaLaunchHostFunc(stream, [](void *value) { *(int *)value *= 10; }, out));
    }
    HOLDS(!cudaStreamSynchronize(stream) && *out == 1110);
    OK(cudaEventElapsedTime(&first, events[0], events[1]));
    OK(cudaEventElapsedTime(&both, events[0], events[2]));
    HOLDS(0 < first && first < both);
    auto describe = [](cudaStream_t, cudaError_t status, void *) {
        HOLDS(!strcmp(cudaGetErrorString(status), "no error") && !strcmp(cudaGetErrorName(status), "cudaSuccess"));
    };
    OK(cudaStreamAddCallback(stream, describe, nullptr, 0));
    OK(cudaStreamSynchronize(stream));
    OK(cudaStreamDestroy(stream));
}

void threads(int *out) {
    *out = 0;
    std::vector<std::thread> workers;
    for (int amount = 1; amount <= 4; amount++)
        workers.emplace_back([=] {
            for (int i = 0; i < 5; i++) add<<<1, amount>>>(out, amount);
            cudaSetDevice(1);
        });
    for (std::thread &worker : workers) worker.join();
    HOLDS(!cudaDeviceSynchronize() && *out == 5 * (1 + 4 + 9 + 16));
    OK(cudaGetLastError());
}

void device() {
    cudaDeviceProp is;
    OK(cudaGetDeviceProperties(&is, 0));
    auto attribute = [](cudaDeviceAttr which) {
        int value;
        return cudaDeviceGetAttribute(&value, which, 0) ? -1 : value;
    };
#define AGREE(field, name, value) HOLDS(is.field == value && attribute(cudaDevAttr##name) == value)
    HOLDS(strstr(is.name, "A100"));
    AGREE(major, ComputeCapabilityMajor, 8);
    AGREE(warpSize, WarpSize, 32);
    AGREE(maxGridSize[2], MaxGridDimZ, 65535);
    AGREE(multiProcessorCount, MultiProcessorCount, 108);
    AGREE(l2CacheSize, L2CacheSize, 40 << 20);
    AGREE(maxThreadsPerMultiProcessor, MaxThreadsPerMultiProcessor, 2048);
    AGREE(sharedMemPerMultiprocessor, MaxSharedMemoryPerMultiprocessor, 164 << 10);
    AGREE(cooperativeLaunch, CooperativeLaunch, 1);
    AGREE(sharedMemPerBlockOptin, MaxSharedMemoryPerBlockOptin, 163 << 10);
    AGREE(maxBlocksPerMultiProcessor, MaxBlocksPerMultiprocessor, 32);
    AGREE(reservedSharedMemPerBlock, ReservedSharedMemoryPerBlock, 1024);
    AGREE(memoryPoolsSupported, MemoryPoolsSupported, 1);
    int blocks, threads;
    HOLDS(!cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, add, 256, 0) && blocks == 8);
    HOLDS(!cudaOccupancyMaxPotentialBlockSize(&blocks, &threads, add) && blocks * threads == 108 * 2048);
    HOLDS(!strcmp(cudaGetErrorName(cudaErrorInvalidDevice), "cudaErrorInvalidDevice"));
    HOLDS(!strcmp(cudaGetErrorString(cudaErrorMemoryAllocation), "out of memory"));
}

int main() {
    int *out;
    OK(cudaMallocManaged(&out, 4));
    memory();
    large_and_registered();
    pools_and_hints(out);
    symbols();
    launches(out);
    streams(out);
    threads(out);
    device();
    refusals(out);
    carveouts();
    OK(cudaDeviceReset());
    return verdict();
}
