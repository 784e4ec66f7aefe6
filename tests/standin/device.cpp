// A "cuda" device for a CPU build of torch. Its tensors lie in the host's memory, and each of its
// operations is the CPU's, applied to twins of the arguments that share their memory.

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/DeviceGuard.h>
#include <torch/csrc/distributed/c10d/reducer_timer.hpp>
#include <torch/library.h>

namespace c10d {

// DistributedDataParallel wants a timer for its statistics.
struct NoTimer : Timer {
  explicit NoTimer(c10::Device) {}
  std::optional<int64_t> measureDifference(Event, Event) override { return std::nullopt; }
};
C10_REGISTER_TYPED_CLASS(TimerRegistry, c10::kCUDA, NoTimer)

}  // namespace c10d

namespace at {
namespace {

using c10::DispatchKey, c10::DispatchKeySet, c10::IValue, c10::OperatorHandle, c10::Stack;

thread_local DeviceIndex current = 0;
std::atomic<int64_t> launches, waits;

// What torch needs to accept a device. There is one stream, and all work is done at once.

struct Guard : c10::impl::NoOpDeviceGuardImpl<kCUDA> {
  DeviceIndex deviceCount() const noexcept override { return std::atoi(getenv("STANDIN_GPUS")); }
  Device getDevice() const override { return {kCUDA, current}; }
  void uncheckedSetDevice(Device device) const noexcept override {
    if (device.has_index()) current = device.index();
  }
  void setDevice(Device device) const override {
    TORCH_CHECK(device.index() < deviceCount(), "CUDA error: invalid device ordinal");
    uncheckedSetDevice(device);
  }
  Device exchangeDevice(Device device) const override {
    Device before = getDevice();
    setDevice(device);
    return before;
  }
  Stream getStream(Device device) const noexcept override {
    return Stream(Stream::DEFAULT, device);
  }
  Stream getDefaultStream(Device device) const override { return getStream(device); }
  Stream exchangeStream(Stream stream) const noexcept override { return stream; }
  void record(void**, const Stream&, DeviceIndex, c10::EventFlag) const override {}
  void block(void*, const Stream&) const override {}
};
C10_REGISTER_GUARD_IMPL(CUDA, Guard);

struct CUDAHooks : CUDAHooksInterface {
  explicit CUDAHooks(CUDAHooksArgs) {}
  void init() const override {}
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(DeviceIndex) const override { return true; }
  Allocator* getPinnedMemoryAllocator() const override { return c10::GetCPUAllocator(); }
};
REGISTER_CUDA_HOOKS(CUDAHooks)

// Memory.

DataPtr borrow(const Storage& owner, Device device) {
  auto release = [](void* kept) { delete static_cast<Storage*>(kept); };
  return {owner.mutable_data(), new Storage(owner), release, device};
}

struct Memory : Allocator {
  DataPtr allocate(size_t bytes) override {
    Storage host(Storage::use_byte_size_t(), bytes, c10::GetCPUAllocator());
    return borrow(host, {kCUDA, current});
  }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
} memory;
REGISTER_ALLOCATOR(kCUDA, &memory)

void copy_shape(const Tensor& to, const Tensor& from) {
  TensorImpl* shape = to.unsafeGetTensorImpl();
  shape->set_sizes_and_strides(from.sizes(), from.strides(), from.storage_offset());
}

// The same memory as a tensor on `device`.
Tensor twin(const Tensor& tensor, Device device) {
  const Storage& owner = tensor.storage();
  Storage storage(Storage::use_byte_size_t(), owner.nbytes(), borrow(owner, device),
                  c10::GetAllocator(device.type()), /*resizable=*/true);
  DispatchKeySet key(device.is_cuda() ? DispatchKey::CUDA : DispatchKey::CPU);
  Tensor result = detail::make_tensor<TensorImpl>(std::move(storage), key, tensor.dtype());
  copy_shape(result, tensor);
  return result;
}

// An operation may resize its `out` argument.
void follow_resize(const Tensor& tensor, const Tensor& host) {
  if (tensor.storage().data() != host.storage().data()) {
    tensor.storage().set_data_ptr_noswap(borrow(host.storage(), tensor.device()));
    tensor.storage().set_nbytes(host.storage().nbytes());
  }
  if (tensor.sizes() != host.sizes() || tensor.strides() != host.strides())
    copy_shape(tensor, host);
}

// Operations.

IValue map_tensors(const IValue& value, const std::function<Tensor(const Tensor&)>& change) {
  if (value.isTensor() && value.toTensor().defined()) return change(value.toTensor());
  if (!value.isList() || value.isIntList()) return value;
  c10::impl::GenericList list(value.toList().elementType());
  for (const IValue& item : value.toListRef()) list.push_back(map_tensors(item, change));
  return list;
}

std::vector<Tensor> tensors_in(const Stack& values) {
  std::vector<Tensor> found;
  for (const IValue& value : values)
    map_tensors(value, [&](auto& x) { return found.emplace_back(x); });
  return found;
}

// The operation's device. As with CUDA, only copies, scalars and indices may come from the host.
Device common_device(const OperatorHandle& op, const Stack& arguments) {
  Device device(kCUDA, current);
  for (const Tensor& x : tensors_in(arguments)) if (x.is_cuda()) device = x.device();
  for (const IValue& x : arguments)
    if (x.isDevice() && x.toDevice().has_index()) device = x.toDevice();
  if (op.schema().name() == "aten::copy_") return device;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const c10::Argument& formal = op.schema().arguments()[i];
    bool are_indices = formal.name() == "indices" && arguments[i].isList();
    for (const Tensor& x : tensors_in({arguments[i]})) {
      bool is_excused = x.is_cpu() && (are_indices || (x.dim() == 0 && !formal.alias_info()));
      TORCH_CHECK(x.device() == device || is_excused,
                  "Expected all tensors to be on the same device, but found ", device, " and ",
                  x.device(), " (argument ", formal.name(), " of ", op.schema().name(), ")");
    }
  }
  return device;
}

bool host_waits(const OperatorHandle& op, const Stack& arguments) {
  const std::string& name = op.schema().name();
  if (name == "aten::copy_")
    return arguments[0].toTensor().is_cpu() != arguments[1].toTensor().is_cpu() &&
           !arguments[2].toBool();
  if (name == "aten::index" || name == "aten::_index_put_impl_") {
    auto is_slow = [](auto& index) { return index.is_cpu() || index.scalar_type() == kBool; };
    return std::ranges::any_of(tensors_in({arguments[1]}), is_slow);
  }
  if (name == "aten::repeat_interleave") return arguments[1].isNone();
  return op.hasTag(Tag::data_dependent_output) || op.hasTag(Tag::dynamic_output_shape);
}

void as_it_is(const OperatorHandle& op, Stack* stack) {
  op.redispatchBoxed(DispatchKeySet(DispatchKey::CPU), stack);
}

Stack compute(const OperatorHandle& op, Stack stack) {
  // Only CUDA's softmax can read 16 bits and write 32.
  const std::string& name = op.schema().name();
  if ((name == "aten::_softmax" || name == "aten::_log_softmax") && stack[2].toBool()) {
    stack[0] = stack[0].toTensor().to(kFloat);
    stack[2] = false;
  }
  if (name == "aten::_softmax_backward_data" || name == "aten::_log_softmax_backward_data")
    stack[3] = stack[0].toTensor().scalar_type();
  as_it_is(op, &stack);
  return stack;
}

// A graph is a list of calls, each with the memory that it read and wrote during the capture.
struct Call {
  OperatorHandle op;
  Stack arguments, results;
};
auto& graphs = *new std::vector<std::vector<Call>>;  // Never freed: it would outlive Python.
std::atomic<bool> capturing;

void launch(const OperatorHandle& op, Stack* stack) {
  Stack arguments = torch::jit::pop(*stack, op.schema().arguments().size());
  Device device = common_device(op, arguments);
  c10::DeviceGuard guard(device);
  if (host_waits(op, arguments)) {
    TORCH_CHECK(!capturing, "CUDA error: ", op.schema().name(), " waits while a graph is captured");
    ++waits;
  }
  std::vector<std::pair<Tensor, Tensor>> pairs;
  auto to_host = [&](const Tensor& x) {
    return pairs.emplace_back(x, x.is_cuda() ? twin(x, kCPU) : x).second;
  };
  auto to_device = [&](const Tensor& x) {
    for (auto& [given, host] : pairs) if (host.is_same(x)) return given;
    return twin(x, device);
  };
  for (IValue& x : arguments) x = x.isDevice() ? IValue(Device(kCPU)) : map_tensors(x, to_host);
  Stack results = compute(op, arguments);
  for (auto& [given, host] : pairs) if (given.is_cuda()) follow_resize(given, host);
  for (const IValue& result : results) stack->push_back(map_tensors(result, to_device));
  if (op.schema().name().starts_with("aten::empty")) return;
  if (capturing) graphs.back().push_back({op, arguments, results});
  else ++launches;
}

void replay(int64_t graph) {
  AutoDispatchBelowADInplaceOrView without_autograd;
  for (const Call& call : graphs.at(graph)) {
    auto kept = tensors_in(call.results), fresh = tensors_in(compute(call.op, call.arguments));
    for (size_t i = 0; i < kept.size(); ++i)
      if (!kept[i].is_same(fresh[i])) kept[i].copy_(fresh[i]);
  }
  ++launches;
}

// Views and the like touch no data, so the CPU's code for them serves any device.
bool touches_no_data(const c10::FunctionSchema& schema) {
  for (auto name : {"aten::set_", "aten::resize_", "aten::is_set_to"})
    if (schema.name() == name) return true;
  auto is_viewed = [](auto& x) { return x.alias_info() && !x.alias_info()->isWrite(); };
  return std::ranges::any_of(schema.arguments(), is_viewed);
}

void add_kernels(torch::Library& library, const std::string& prefix) {
  using torch::CppFunction;
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& id : dispatcher.getAllOpNames()) {
    auto op = dispatcher.findSchema(id);
    if (!op || !id.name.starts_with(prefix)) continue;
    // The CPU has no kernels of its own for these, but CUDA has.
    bool is_fused = id.name == "aten::copy_" || id.name.starts_with("aten::_foreach_");
    if (!is_fused && !op->hasKernelForDispatchKey(DispatchKey::CPU)) continue;
    library.impl(c10::toString(id).c_str(), touches_no_data(op->schema())
                     ? CppFunction::makeFromBoxedFunction<as_it_is>()
                     : CppFunction::makeFromBoxedFunction<launch>());
  }
}

TORCH_LIBRARY_IMPL(aten, CUDA, library) { add_kernels(library, "aten::"); }

TORCH_LIBRARY_IMPL(c10d, CUDA, library) {
  // These replace torch's own, which would warn.
  struct : c10::WarningHandler { void process(const c10::Warning&) override {} } silence;
  c10::WarningUtils::WarningHandlerGuard guard(&silence);
  add_kernels(library, "c10d::");
}

TORCH_LIBRARY(standin, library) {
  library.def("twin", [](const Tensor& tensor, Device device) {
    TORCH_CHECK(!capturing, "the stand-in cannot capture an LSTM in a graph");
    return twin(tensor, device);
  });
  library.def("counts", [] { return std::vector<int64_t>{launches, waits}; });
  library.def("begin_capture", [] {
    graphs.emplace_back();
    capturing = true;
    return int64_t(graphs.size() - 1);
  });
  library.def("end_capture", [] { capturing = false; });
  library.def("replay", replay);
  library.def("kernel(Tensor[] tensors, int call) -> ()");
}

// A Triton kernel. Python gives this operation its CPU code, which runs the interpreter.
TORCH_LIBRARY_IMPL(standin, CUDA, library) {
  library.impl("kernel", torch::CppFunction::makeFromBoxedFunction<launch>());
}

}  // namespace
}  // namespace at
