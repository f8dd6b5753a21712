// Runs PyTorch's own operators on CUDA tensors, with their CPU kernels.
//
// Device memory is mapped in this process. So for `c = a + b`, the CPU kernel gets two CPU tensors that point
// at the memory of a and b, and only its result is copied to the device. `a += b` copies nothing.
#include <ATen/EmptyTensor.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <c10/core/CPUAllocator.h>
#include <torch/library.h>

#include <atomic>
#include <cstring>
#include <set>

#include "driver.h"

namespace whystall {
namespace {

using c10::DispatchKey, c10::IValue, c10::OperatorHandle, at::Tensor;
using Names = std::set<std::string>;

// These are written for any device, but go on to code that only a GPU can run.
const Names WITHOUT_CPU_KERNEL = {"aten::copy_", "aten::convolution", "aten::_convolution",
                                  "aten::convolution_backward"};
// The CPU kernels of these, and of views, only describe memory, and do so for any device.
const Names ON_ANY_DEVICE = {"aten::resize_", "aten::set_", "aten::is_set_to", "aten::_efficientzerotensor"};
const Names PRODUCTS = {"aten::mm", "aten::bmm", "aten::addmm", "aten::baddbmm", "aten::convolution"};
// Like products and pointwise operators, these refuse a mix of devices. Only the usual ones are listed, since some
// others take CPU tensors, as indices or lengths.
const Names ON_ONE_DEVICE = {"aten::addmv", "aten::addmv_", "aten::binary_cross_entropy", "aten::cat", "aten::dot",
                             "aten::gather", "aten::index_add", "aten::index_select", "aten::mse_loss",
                             "aten::native_batch_norm", "aten::nll_loss_forward", "aten::nll_loss2d_forward",
                             "aten::scatter", "aten::scatter_", "aten::scatter_add", "aten::scatter_add_"};
const Names CONVOLUTIONS = {"aten::convolution", "aten::_convolution", "aten::convolution_backward"};
const Names WITH_OWN_KERNEL = {"aten::empty", "aten::empty_strided", "aten::record_stream"};

std::atomic<uint64_t> operator_calls;
std::mutex names_mutex;
Names names_of_operators;

Tensor tensor_like(const Tensor &model, c10::Storage storage, DispatchKey key) {
    auto tensor = at::detail::make_tensor<c10::TensorImpl>(std::move(storage), key, model.dtype());
    tensor.unsafeGetTensorImpl()->set_sizes_and_strides(model.sizes(), model.strides(), model.storage_offset());
    tensor._set_conj(model.is_conj());
    tensor._set_neg(model.is_neg());
    return tensor;
}

c10::Storage copy_of(const c10::Storage &storage, c10::Allocator *allocator) {
    c10::Storage copy(c10::Storage::use_byte_size_t(), storage.nbytes(), allocator, true);
    if (storage.data() && copy.data()) memcpy(copy.mutable_data(), storage.data(), storage.nbytes());
    return copy;
}

template <typename Convert>
void convert_tensors(IValue &value, Convert convert) {
    if (value.isTensor()) {
        if (value.toTensor().defined()) value = convert(value.toTensor());
    } else if (value.isTensorList() || value.isOptionalTensorList()) {
        auto list = value.toList().copy();
        for (size_t at = 0; at < list.size(); at++) {
            IValue item = list.get(at);
            convert_tensors(item, convert);
            list.set(at, std::move(item));
        }
        value = std::move(list);
    }
}

// What a call's kernel gets of the device's memory. A rehearsal must not change that.
enum class Access { DIRECT, COPIES, SHAPES };

// The CPU tensors that stand for the arguments of one call. They share storage where the arguments do.
class HostViews {
    Access access;
    std::vector<std::pair<Tensor, Tensor>> tensors;
    std::vector<std::pair<c10::Storage, c10::Storage>> storages;

    c10::Storage storage_for(const c10::Storage &storage) {
        for (auto &[device, host] : storages)
            if (device.is_alias_of(storage)) return host;
        if (access != Access::DIRECT)
            return storages.emplace_back(storage, copy_of(storage, c10::GetAllocator(device_type()))).second;
        c10::DataPtr borrowed(const_cast<void *>(storage.data()), c10::kCPU);
        c10::Storage host({}, storage.nbytes(), std::move(borrowed), c10::GetCPUAllocator(), true);
        return storages.emplace_back(storage, host).second;
    }

  public:
    bool has_cpu_argument = false;

    explicit HostViews(Access access) : access(access) {}
    c10::DeviceType device_type() const { return access == Access::SHAPES ? c10::kMeta : c10::kCPU; }
    DispatchKey key() const { return access == Access::SHAPES ? DispatchKey::Meta : DispatchKey::CPU; }

    Tensor to_host(const Tensor &tensor) {
        if (!tensor.is_cuda()) {
            has_cpu_argument |= tensor.dim() > 0;
            return tensors.emplace_back(tensor, tensor).second;
        }
        for (auto &[device, host] : tensors)
            if (device.is_same(tensor)) return host;
        Tensor host = tensor_like(tensor, storage_for(tensor.storage()), key());
        return tensors.emplace_back(tensor, host).second;
    }

    // An `out=` argument may have got another shape, and new memory if it grew.
    void pass_back_resizing() {
        for (auto &[device, host] : storages) {
            if (access == Access::DIRECT ? host.data() == device.data() : host.nbytes() == device.nbytes()) continue;
            device.set_data_ptr_noswap(std::move(copy_of(host, device_allocator()).mutable_data_ptr()));
            device.set_nbytes(host.nbytes());
        }
        for (auto &[device, host] : tensors) {
            if (!device.is_cuda()) continue;
            auto *changed = device.unsafeGetTensorImpl();
            if (c10::Storage storage = to_device(host.storage()); !storage.is_alias_of(device.storage()))
                changed->set_storage_keep_dtype(storage);
            if (host.sizes() != device.sizes() || host.strides() != device.strides())
                changed->set_sizes_and_strides(host.sizes(), host.strides(), host.storage_offset());
        }
    }

    c10::Storage to_device(const c10::Storage &storage) {
        for (auto &[device, host] : storages)
            if (host.is_alias_of(storage)) return device;
        return storages.emplace_back(copy_of(storage, device_allocator()), storage).first;
    }

    Tensor to_device(const Tensor &result) {
        for (auto &[device, host] : tensors)
            if (host.is_same(result)) return device;
        TORCH_CHECK_NOT_IMPLEMENTED(result.key_set().has(key()), "whystall simulates only dense CUDA tensors");
        return tensor_like(result, to_device(result.storage()), DispatchKey::CUDA);
    }
};

bool is_narrow(c10::ScalarType type) { return type == c10::kHalf || type == c10::kBFloat16; }

// A GPU sums a product of 16-bit floats in 32 bits. A CPU is also twenty times as fast that way.
std::optional<c10::ScalarType> narrow_type_of_product(const c10::FunctionSchema &schema, const IValue *arguments) {
    if (!PRODUCTS.count(schema.name()) || !schema.overload_name().empty()) return {};
    auto type = arguments[0].toTensor().scalar_type();
    if (!is_narrow(type)) return {};
    // Mixed types are left for the kernel to refuse.
    for (size_t at = 1; at < schema.arguments().size(); at++)
        if (arguments[at].isTensor() && arguments[at].toTensor().defined() &&
            arguments[at].toTensor().scalar_type() != type)
            return {};
    return type;
}

// The CPU lacks some operators for 16-bit floats. One that changes no argument can run in 32 bits instead.
void call_kernel(const OperatorHandle &op, Stack *stack, DispatchKey key) {
    const auto &schema = op.schema();
    std::optional<c10::ScalarType> narrow_type;
    for (const auto &value : torch::jit::last(*stack, schema.arguments().size()))
        if (value.isTensor() && value.toTensor().defined() && is_narrow(value.toTensor().scalar_type()))
            narrow_type = value.toTensor().scalar_type();
    if (!narrow_type || schema.is_mutable()) return op.redispatchBoxed(c10::DispatchKeySet(key), stack);
    auto convert_last = [&](size_t count, c10::ScalarType from, c10::ScalarType to) {
        for (auto value = stack->end() - count; value != stack->end(); value++)
            convert_tensors(*value, [&](const Tensor &each) { return each.scalar_type() == from ? each.to(to) : each; });
    };
    Stack given = *stack;
    try {
        op.redispatchBoxed(c10::DispatchKeySet(key), stack);
    } catch (const c10::NotImplementedError &) {
        // A GPU has no factorizations of such matrices either.
        if (schema.name().find("linalg") != std::string::npos) throw;
        *stack = std::move(given);
        convert_last(schema.arguments().size(), *narrow_type, c10::kFloat);
        op.redispatchBoxed(c10::DispatchKeySet(key), stack);
        convert_last(schema.returns().size(), c10::kFloat, *narrow_type);
    }
}

// cuDNN puts the channels last if its input or its weight has them so, except for doubles. One dimension counts
// as two. Compiled code relies on this, and `inductor_hooks.py` tells the compiler the same.
c10::MemoryFormat format_of_convolution(Tensor input, Tensor weight) {
    if (weight.dim() == 3) input = input.contiguous().unsqueeze(2), weight = weight.unsqueeze(2);
    auto last = weight.dim() == 5 ? c10::MemoryFormat::ChannelsLast3d : c10::MemoryFormat::ChannelsLast;
    bool is_last = input.suggest_memory_format() == last || weight.suggest_memory_format() == last;
    return is_last && input.scalar_type() != c10::kDouble ? last : c10::MemoryFormat::Contiguous;
}

void call_convolution(const OperatorHandle &op, Stack *stack, DispatchKey key) {
    const auto &schema = op.schema();
    auto argument = [&](const char *name) {
        return torch::jit::last(*stack, schema.arguments().size())[*schema.argumentIndexWithName(name)].toTensor();
    };
    Tensor input = argument("input"), weight = argument("weight");
    call_kernel(op, stack, key);
    auto format = format_of_convolution(input, weight);
    for (auto result = stack->end() - schema.returns().size(); result != stack->end(); result++)
        convert_tensors(*result, [&](const Tensor &each) {
            if (each.dim() == 3) return each.unsqueeze(2).contiguous(format).squeeze(2);
            return each.dim() > 3 ? each.contiguous(format) : each;
        });
}

// Leaves the results on the stack as the host's tensors.
void call_on_host(const OperatorHandle &op, Stack *stack, HostViews &views) {
    const auto &schema = op.schema();
    // What the CPU's kernel calls in turn is not for `torch.profiler` to list.
    at::DisableRecordFunctionGuard unlisted;
    IValue *value = stack->data() + stack->size() - schema.arguments().size();
    auto narrow_type = narrow_type_of_product(schema, value);
    TORCH_CHECK(schema.name() != "aten::index" || value->toTensor().is_cuda(),
                "indices should be either on cpu or on the same device as the indexed tensor (cpu)");
    for (const auto &argument : schema.arguments()) {
        convert_tensors(*value, [&](const Tensor &tensor) {
            Tensor view = views.to_host(tensor);
            return view.scalar_type() == narrow_type ? view.to(c10::kFloat) : view;
        });
        if (value->isDevice()) *value = c10::Device(views.device_type());
        if (argument.name() == "generator")
            *value = on_host(value->isNone() ? default_generator() : value->toGenerator());
        value++;
    }
    bool needs_one_device =
        op.hasTag(at::Tag::pointwise) || PRODUCTS.count(schema.name()) || ON_ONE_DEVICE.count(schema.name());
    TORCH_CHECK(!views.has_cpu_argument || !needs_one_device,
                "Expected all tensors to be on the same device, but found at least two devices, cuda:0 and cpu!");
    operator_calls++;
    {
        std::lock_guard lock(names_mutex);
        names_of_operators.insert(schema.name());
    }
    {
        c10::impl::ExcludeDispatchKeyGuard without_autocast(c10::autocast_dispatch_keyset);
        bool is_convolution = CONVOLUTIONS.count(schema.name()) && schema.overload_name().empty();
        (is_convolution ? call_convolution : call_kernel)(op, stack, views.key());
    }
    if (narrow_type) stack->back() = stack->back().toTensor().to(*narrow_type);
}

void run_with(Access access, const OperatorHandle &op, Stack *stack) {
    HostViews views(access);
    call_on_host(op, stack, views);
    views.pass_back_resizing();
    for (auto result = stack->end() - op.schema().returns().size(); result != stack->end(); result++)
        convert_tensors(*result, [&](const Tensor &tensor) { return views.to_device(tensor); });
}

void run_on_host(const OperatorHandle &op, Stack *stack) {
    is_capturing() ? capture(op, stack) : run_with(Access::DIRECT, op, stack);
}

std::vector<Tensor> tensors_in(Stack values) {
    std::vector<Tensor> found;
    for (auto &value : values) convert_tensors(value, [&](const Tensor &tensor) { return found.emplace_back(tensor); });
    return found;
}

void run_cpu_kernel(const OperatorHandle &op, Stack *stack) {
    op.redispatchBoxed(c10::DispatchKeySet(DispatchKey::CPU), stack);
}

bool is_view(const c10::FunctionSchema &schema) {
    const auto *alias = schema.returns().empty() ? nullptr : schema.returns()[0].alias_info();
    return alias && !alias->isWrite();
}

Tensor empty(c10::IntArrayRef size, std::optional<c10::ScalarType> type, std::optional<c10::Layout>,
             std::optional<c10::Device> device, std::optional<bool>, std::optional<c10::MemoryFormat> format) {
    c10::impl::getDeviceGuardImpl(GPU.type())->setDevice(device.value_or(GPU));
    c10::DispatchKeySet keys(DispatchKey::CUDA);
    return at::detail::empty_generic(size, device_allocator(), keys, c10::dtype_or_default(type), format);
}

Tensor empty_strided(c10::IntArrayRef size, c10::IntArrayRef stride, std::optional<c10::ScalarType> type,
                     std::optional<c10::Layout>, std::optional<c10::Device> device, std::optional<bool>) {
    c10::impl::getDeviceGuardImpl(GPU.type())->setDevice(device.value_or(GPU));
    c10::DispatchKeySet keys(DispatchKey::CUDA);
    return at::detail::empty_strided_generic(size, stride, device_allocator(), keys, c10::dtype_or_default(type));
}

void record_stream(Tensor &, c10::Stream) {}

struct Silence final : c10::WarningHandler {
    void process(const c10::Warning &) override {}
};

}  // namespace

void rehearse(const OperatorHandle &op, Stack *stack) {
    Stack given = *stack;
    try {
        run_with(Access::COPIES, op, stack);
    } catch (const c10::Error &error) {
        // Captured kernels have not run, and the CPU's kernel may refuse what stands in their results so far.
        try {
            run_with(Access::SHAPES, op, &(*stack = given));
        } catch (const std::exception &) {
            throw error;
        }
    }
}

void replay(const OperatorHandle &op, Stack stack, const Stack &results) {
    at::AutoDispatchBelowADInplaceOrView without_autograd;
    at::DisableRecordFunctionGuard unlisted;
    HostViews views(Access::DIRECT);
    call_on_host(op, &stack, views);
    auto computed = tensors_in(stack), kept = tensors_in(results);
    for (size_t at = 0; at < kept.size(); at++) {
        TORCH_CHECK(computed.at(at).sizes() == kept[at].sizes(), "a CUDA graph cannot hold ", op.schema().name(),
                    ", as the size of its result depends on the data");
        if (Tensor target = views.to_host(kept[at]); target.const_data_ptr() != computed[at].const_data_ptr())
            target.copy_(computed[at]);
    }
}

Stack snapshot(c10::ArrayRef<IValue> values) {
    Stack copies = values.vec();
    for (auto &value : copies)
        convert_tensors(value, [](const Tensor &tensor) {
            if (tensor.is_cuda()) return tensor_like(tensor, tensor.storage(), DispatchKey::CUDA);
            // A kernel takes a scalar by value.
            bool is_scalar = !tensor.dim() && !is_pinned(tensor.const_data_ptr());
            return is_scalar && !tensor.unsafeGetTensorImpl()->is_wrapped_number() ? tensor.clone() : tensor;
        });
    return copies;
}

void register_operators() {
    // A CUDA build has kernels of its own, and would warn that they are replaced.
    Silence silence;
    c10::WarningUtils::WarningHandlerGuard silenced(&silence);
    auto &library = *new torch::Library(torch::Library::IMPL, "aten", DispatchKey::CUDA, __FILE__, __LINE__);
    auto &dispatcher = c10::Dispatcher::singleton();
    for (const auto &name : dispatcher.getAllOpNames()) {
        auto op = dispatcher.findSchema(name);
        if (!op || name.getNamespace() != "aten" || WITH_OWN_KERNEL.count(name.name)) continue;
        bool has_kernel =
            op->hasKernelForDispatchKey(DispatchKey::CPU) || op->hasKernelForDispatchKey(DispatchKey::CUDA);
        if (!has_kernel && !(WITHOUT_CPU_KERNEL.count(name.name) && name.overload_name.empty())) continue;
        library.impl(c10::toString(name).c_str(),
                     is_view(op->schema()) || ON_ANY_DEVICE.count(name.name)
                         ? torch::CppFunction::makeFromBoxedFunction<run_cpu_kernel>()
                         : torch::CppFunction::makeFromBoxedFunction<run_on_host>());
    }
    library.impl("empty.memory_format", empty);
    library.impl("empty_strided", empty_strided);
    library.impl("record_stream", record_stream);
}

}  // namespace whystall

extern "C" uint64_t whystall_operator_calls() { return whystall::operator_calls; }

// Returns the operators that have run since the last call, parted by spaces.
extern "C" const char *whystall_take_operator_names() {
    static std::string text;
    std::lock_guard lock(whystall::names_mutex);
    text.clear();
    for (const auto &name : std::exchange(whystall::names_of_operators, {})) text += name + " ";
    return text.c_str();
}
