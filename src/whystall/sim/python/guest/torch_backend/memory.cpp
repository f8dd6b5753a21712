// Tensors' memory. Each storage is an allocation of its own and of its exact size, so an overrun is caught.
#include <c10/core/CachingDeviceAllocator.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <map>
#include <mutex>

#include "driver.h"

namespace whystall {

// Freed blocks are kept for the next tensor of that size, as PyTorch's own allocator keeps them. So a loop's
// tensors come back at the same addresses, and the simulator can recognise a launch that repeats.
struct Pool {
    std::multimap<size_t, void *> cached;
    size_t cached_bytes = 0;

    void *take(size_t size) {
        auto [first, end] = cached.equal_range(size);
        if (first == end) return nullptr;
        cached_bytes -= size;
        return cached.extract(--end).mapped();
    }
    void empty();
    ~Pool() { empty(); }
};

namespace {

const pid_t attached_process = getpid();
constexpr size_t MAX_CACHED_BYTES = 1 << 28;
constexpr int OUT_OF_MEMORY = 2;

// PyTorch's statistics count a block as this many bytes.
size_t counted_size(size_t size) { return (size + 511) / 512 * 512; }

struct DeviceMemory final : c10::DeviceAllocator {
    struct Block {
        size_t size;
        std::shared_ptr<Pool> pool;
    };
    std::recursive_mutex mutex;
    std::map<void *, Block> in_use;
    std::shared_ptr<Pool> common_pool = std::make_shared<Pool>(), current_pool = common_pool;
    c10::CachingDeviceAllocator::DeviceStats stats;

    c10::DataPtr allocate(size_t size) override {
        if (!size) return {nullptr, nullptr, release, GPU};
        std::lock_guard lock(mutex);
        void *address = current_pool->take(size);
        if (!address) {
            int status = cuMemAlloc_v2(&address, size);
            if (status == OUT_OF_MEMORY && common_pool->cached_bytes) {
                common_pool->empty();
                stats.num_alloc_retries++;
                status = cuMemAlloc_v2(&address, size);
            }
            stats.num_ooms += status == OUT_OF_MEMORY;
            TORCH_CHECK_WITH(
                OutOfMemoryError, status != OUT_OF_MEMORY, "CUDA out of memory. Tried to allocate ", size, " bytes");
            check(status);
            stats.reserved_bytes[0].increase(counted_size(size));
            stats.segment[0].increase(1);
        }
        in_use[address] = {size, current_pool};
        for (auto [stat, amount] : statistics_of(size)) stat->increase(amount);
        return {address, address, release, GPU};
    }

    static void release(void *address) {
        if (!address || is_forked()) return;
        auto &self = *static_cast<DeviceMemory *>(device_allocator());
        std::lock_guard lock(self.mutex);
        auto [size, pool] = self.in_use.extract(address).mapped();
        for (auto [stat, amount] : self.statistics_of(size)) stat->decrease(amount);
        pool->cached.emplace(size, address);
        if ((pool->cached_bytes += size) > MAX_CACHED_BYTES && pool == self.common_pool) pool->empty();
    }

    // Lists what a block in use adds to each statistic.
    std::array<std::pair<c10::CachingAllocator::Stat *, size_t>, 5> statistics_of(size_t size) {
        return {{{&stats.allocation[0], 1},
                 {&stats.active[0], 1},
                 {&stats.requested_bytes[0], size},
                 {&stats.allocated_bytes[0], counted_size(size)},
                 {&stats.active_bytes[0], counted_size(size)}}};
    }

    void emptyCache(c10::MempoolId_t) override { common_pool->empty(); }

    std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex) override {
        size_t free, total;
        check(cuMemGetInfo_v2(&free, &total));
        return {free, total};
    }

    void resetPeakStats(c10::DeviceIndex) override {
        for (auto [stat, amount] : statistics_of(0)) stat->reset_peak();
        stats.segment[0].reset_peak();
        stats.reserved_bytes[0].reset_peak();
    }

    void resetAccumulatedStats(c10::DeviceIndex) override {
        for (auto [stat, amount] : statistics_of(0)) stat->reset_accumulated();
        stats.segment[0].reset_accumulated();
        stats.reserved_bytes[0].reset_accumulated();
    }

    c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex) override { return stats; }
    c10::DeleterFnPtr raw_deleter() const override { return release; }
    void copy_data(void *target, const void *source, size_t size) const override { memcpy(target, source, size); }
    bool initialized() override { return true; }
    void recordStream(const c10::DataPtr &, c10::Stream) override {}
};

struct PinnedMemory final : c10::Allocator {
    std::mutex mutex;
    std::map<const void *, size_t> in_use;

    c10::DataPtr allocate(size_t size) override {
        void *address = nullptr;
        if (size) {
            check(cuMemHostAlloc(&address, size, 0));
            std::lock_guard lock(mutex);
            in_use[address] = size;
        }
        return {address, address, release, c10::kCPU};
    }

    static void release(void *address) {
        if (!address || is_forked()) return;
        auto &self = *static_cast<PinnedMemory *>(pinned_allocator());
        std::lock_guard lock(self.mutex);
        self.in_use.erase(address);
        cuMemFreeHost(address);
    }

    void copy_data(void *target, const void *source, size_t size) const override { memcpy(target, source, size); }
};

}  // namespace

void Pool::empty() {
    if (is_forked()) return;
    auto &memory = *static_cast<DeviceMemory *>(device_allocator());
    std::lock_guard lock(memory.mutex);
    for (auto [size, address] : std::exchange(cached, {})) {
        cuMemFree_v2(address);
        memory.stats.reserved_bytes[0].decrease(counted_size(size));
        memory.stats.segment[0].decrease(1);
    }
    cached_bytes = 0;
}

std::shared_ptr<Pool> allocate_from_new_pool() {
    auto &memory = *static_cast<DeviceMemory *>(device_allocator());
    std::lock_guard lock(memory.mutex);
    return memory.current_pool = std::make_shared<Pool>();
}

void allocate_from_common_pool() {
    auto &memory = *static_cast<DeviceMemory *>(device_allocator());
    std::lock_guard lock(memory.mutex);
    memory.current_pool = memory.common_pool;
}

bool is_forked() { return getpid() != attached_process; }

// The allocators are never destroyed, as tensors may outlive every static object.
c10::Allocator *device_allocator() {
    static auto *memory = new DeviceMemory;
    return memory;
}

c10::Allocator *pinned_allocator() {
    static auto *memory = new PinnedMemory;
    return memory;
}

bool is_pinned(const void *address) {
    auto &memory = *static_cast<PinnedMemory *>(pinned_allocator());
    std::lock_guard lock(memory.mutex);
    auto next = memory.in_use.upper_bound(address);
    if (next == memory.in_use.begin()) return false;
    auto [start, size] = *--next;
    return address < static_cast<const char *>(start) + size;
}

}  // namespace whystall

extern "C" void whystall_swap_memory(c10::StorageImpl *first, c10::StorageImpl *second) {
    size_t size = first->nbytes();
    first->set_nbytes(second->nbytes());
    second->set_nbytes(size);
    std::swap(first->mutable_data_ptr(), second->mutable_data_ptr());
}
