#include "plugin/cupti/launch_stacks.h"

#include <sys/syscall.h>
#include <unistd.h>
#include <unwind.h>

#include <algorithm>
#include <bit>

#include "base/hash.h"

namespace laggard::cuda {
namespace {

constexpr size_t kMostPythonFrames = 192;
constexpr size_t kMostNativeFrames = 128;

struct Unwinding {
  uintptr_t stack_pointer = 0;           // frames below it are the unwinding's own
  const PythonFrames* python = nullptr;  // where to stop, if not null
  std::array<LaunchStack::Native, kMostNativeFrames> frames;
  size_t count = 0;
};

_Unwind_Reason_Code AddFrame(_Unwind_Context* context, void* state) {
  Unwinding& unwinding = *static_cast<Unwinding*>(state);
  int after_signal = 0;
  const uintptr_t address = _Unwind_GetIPInfo(context, &after_signal);
  const uintptr_t frame = _Unwind_GetCFA(context);
  if (address == 0 || unwinding.count == unwinding.frames.size()) return _URC_END_OF_STACK;
  if (unwinding.count == 0 && frame <= unwinding.stack_pointer) return _URC_NO_REASON;
  // On x86-64 a call pushes its return address just below the caller's frame.
  const uintptr_t* stored_at = std::bit_cast<const uintptr_t*>(frame) - 1;
  const bool checkable = after_signal == 0 && *stored_at == address;
  unwinding.frames[unwinding.count++] = {address, checkable ? stored_at : nullptr};
  const bool reached_python = unwinding.python && unwinding.python->IsInterpreterCode(address);
  return reached_python ? _URC_END_OF_STACK : _URC_NO_REASON;
}

// From the same stack pointer, each return address that is still in its place shows that the next
// frame is the same too. That is exact, and spares nearly every launch the unwinding.
bool IsStillOnThisStack(const LaunchStack& stack) {
  return std::ranges::all_of(stack.native, [](const LaunchStack::Native& frame) {
    return frame.stored_at == nullptr || *frame.stored_at == frame.return_address;
  });
}

}  // namespace

LaunchStack LaunchStacks::Capture(uint64_t key, const char* call,
                                  std::span<const PythonFrame> python, uintptr_t stack_pointer) {
  LaunchStack stack{key, call, syscall(SYS_gettid) == getpid()};
  stack.python.reserve(python.size());
  for (const PythonFrame& frame : python) {
    const uint32_t function = functions_.FindOrAdd(
        frame.function_key, [](const PythonFunction&) { return true; },
        [&] {
          return PythonFunction{frame.function_key, python_.FunctionOf(frame),
                                python_.FileOf(frame)};
        });
    stack.python.push_back({functions_.At(function), python_.LineOf(frame)});
  }
  Unwinding unwinding{stack_pointer, python.empty() ? nullptr : &python_};
  _Unwind_Backtrace(AddFrame, &unwinding);
  stack.native.assign(unwinding.frames.begin(), unwinding.frames.begin() + unwinding.count);
  return stack;
}

[[gnu::noinline]] uint32_t LaunchStacks::CurrentStack(const char* call) {
  std::array<PythonFrame, kMostPythonFrames> room;
  const std::span<const PythonFrame> python = python_.Read(room);
  const auto stack_pointer = std::bit_cast<uintptr_t>(__builtin_frame_address(0));
  uint64_t key = HashText(call, stack_pointer);
  for (const PythonFrame& frame : python) {
    key = HashCombine(key, frame.function_key + frame.byte_offset);
  }
  return stacks_.FindOrAdd(key, IsStillOnThisStack,
                           [&] { return Capture(key, call, python, stack_pointer); });
}

void LaunchStacks::Record(uint32_t correlation_id, const char* call) {
  std::atomic<uint64_t>& launch = launches_[correlation_id % kRememberedIds];
  const uint64_t before = launch.load(std::memory_order_relaxed);
  if (before != 0 && before >> 32 == correlation_id) return;
  if (complete_) {
    last_id_.store(correlation_id, std::memory_order_relaxed);
    if (int64_t none = -1; first_id_ == none)
      first_id_.compare_exchange_strong(none, correlation_id);
  }
  launch.store(uint64_t{correlation_id} << 32 | (CurrentStack(call) + 1),
               std::memory_order_release);
}

const LaunchStack* LaunchStacks::Find(uint32_t correlation_id) const {
  const uint64_t launch =
      launches_[correlation_id % kRememberedIds].load(std::memory_order_acquire);
  return launch >> 32 == correlation_id ? stacks_.At(static_cast<uint32_t>(launch) - 1) : nullptr;
}

// Ids wrap.
bool LaunchStacks::Spans(uint32_t correlation_id) const {
  const auto first = static_cast<uint32_t>(first_id_.load());
  return first_id_ >= 0 && static_cast<int32_t>(correlation_id - first) >= 0 &&
         static_cast<int32_t>(last_id_ - correlation_id) >= 0;
}

}  // namespace laggard::cuda
