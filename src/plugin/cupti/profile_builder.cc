#include "plugin/cupti/profile_builder.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <functional>
#include <ranges>
#include <tuple>

namespace laggard::cuda {
namespace {

// An instruction with less of the profile's time stays in its kernel's own, which bounds the size.
constexpr double kLeastInstructionShare = 1.0 / 20000;
constexpr double kNotableSampleShare = 0.05;

struct Instruction {
  std::string name;
  std::string stall_reason;
  double share = 0;  // of its kernel's samples
};

// NCCL's kernels call the function for each collective, and its samples come under its own name.
bool RunsWithin(std::string_view function, std::string_view kernel) {
  return function == kernel || (function.find("ncclDevFunc") != std::string_view::npos &&
                                kernel.find("ncclDevKernel") != std::string_view::npos);
}

// The largest share first.
std::vector<Instruction> InstructionsOf(std::string_view kernel, const PcSamples& samples) {
  std::vector<Instruction> instructions;
  double total = 0;
  for (const auto& [function, places] : samples.by_function) {
    if (!RunsWithin(function, kernel)) continue;
    const std::string prefix =
        function == kernel ? "" : WithoutParameters(Demangle(function)) + "+";
    for (const auto& [place, count] : places) {
      std::array<char, 24> offset{};
      std::snprintf(offset.data(), offset.size(), "0x%04lx", place.first);
      instructions.push_back({prefix + offset.data(), place.second, static_cast<double>(count)});
      total += static_cast<double>(count);
    }
  }
  for (Instruction& instruction : instructions) instruction.share /= total;
  std::ranges::stable_sort(instructions, std::greater{}, &Instruction::share);
  return instructions;
}

bool ManySamplesLackAKernel(const GpuWork& work, const PcSamples& samples) {
  double all = 0;
  double lacking = 0;
  for (const auto& [function, places] : samples.by_function) {
    const bool has_kernel = std::ranges::any_of(
        work.names, [&](const std::string& kernel) { return RunsWithin(function, kernel); });
    for (const auto& [place, count] : places) {
      all += static_cast<double>(count);
      if (!has_kernel) lacking += static_cast<double>(count);
    }
  }
  return lacking > kNotableSampleShare * all;
}

std::vector<std::string> NotesOn(const GpuWork& work, const PcSamples& samples) {
  std::vector<std::string> notes(samples.notes.begin(), samples.notes.end());
  if (work.dropped_records > 0) {
    notes.push_back("CUPTI dropped " + std::to_string(work.dropped_records) +
                    " records of kernels and copies, so their time is missing.");
  }
  if (!work.first_unfinished.empty()) {
    notes.push_back(
        "GPU work that was unfinished or untimed at the end of a burst is missing; the "
        "first was " +
        WithoutParameters(Demangle(work.first_unfinished)) + ".");
  }
  if (work.overflowed) {
    notes.emplace_back(
        "Some GPU time has no stack: it was not launched by a traced call, or a "
        "burst had too many different launches.");
  }
  if (ManySamplesLackAKernel(work, samples)) {
    notes.emplace_back(
        "PC samples in device functions that kernels call are left out, because "
        "CUPTI does not say which kernel called them.");
  }
  return notes;
}

class Builder {
 public:
  Builder(const PcSamples& samples, const Symbols& symbols, double least_instruction_ns)
      : samples_(samples), symbols_(symbols), least_instruction_ns_(least_instruction_ns) {}

  void Add(const GpuWork::Key& key, const GpuWork::Total& total) {
    StackTime own{.ns = total.ns, .count = total.count};
    if (key.stack != nullptr) {
      own.frames = FramesOf(*key.stack);
      own.main_thread = key.stack->main_thread;
    }
    const auto [entry, is_new] = kernels_.try_emplace(key.name);
    Kernel& kernel = entry->second;
    if (is_new) {
      kernel = {Intern(key.is_copy ? FrameKind::kCopy : FrameKind::kKernel,
                       Demangle(std::string(key.name))),
                InstructionsOf(key.name, samples_)};
    }
    own.frames.push_back(kernel.frame);
    for (const Instruction& instruction : kernel.instructions) {
      const double part_ns = instruction.share * static_cast<double>(total.ns);
      if (part_ns < least_instruction_ns_) break;
      StackTime part{own.frames, static_cast<int64_t>(part_ns), 0, false, own.main_thread};
      part.frames.push_back(Intern(FrameKind::kInstruction, instruction.name));
      part.frames.push_back(Intern(FrameKind::kStallReason, instruction.stall_reason));
      own.ns -= part.ns;
      profile_.stacks.push_back(std::move(part));
    }
    profile_.stacks.push_back(std::move(own));
  }

  Profile Take() { return std::move(profile_); }

 private:
  struct Kernel {
    uint32_t frame = 0;
    std::vector<Instruction> instructions;
  };

  uint32_t Intern(FrameKind kind, const std::string& name, const std::string& file = "",
                  int32_t line = 0) {
    const auto [entry, is_new] = frames_.try_emplace({kind, name, file, line}, frames_.size());
    if (is_new) profile_.frames.push_back({kind, name, file, line});
    return entry->second;
  }

  std::vector<uint32_t> FramesOf(const LaunchStack& stack) {
    std::vector<uint32_t> frames;
    for (const auto& [function, line] : std::views::reverse(stack.python)) {
      frames.push_back(function != nullptr
                           ? Intern(FrameKind::kPython, function->name, function->file, line)
                           : Intern(FrameKind::kPython, "[unknown]"));
    }
    const auto symbol_of = [&](const LaunchStack::Native& frame) -> const Symbol& {
      return symbols_.At(frame.return_address);
    };
    const std::span native(
        std::ranges::find_if(stack.native, std::not_fn(&Symbol::is_profiler_or_cuda), symbol_of),
        stack.native.end());
    for (const LaunchStack::Native& frame : std::views::reverse(native)) {
      const auto& [function, library, is_cuda] = symbol_of(frame);
      const std::string unnamed = "[" + (library.empty() ? "unknown" : library) + "]";
      const uint32_t index =
          Intern(FrameKind::kNative, function.empty() ? unnamed : function, library);
      // A run of frames with no name is shown as one, and a static CUDA runtime's call comes next.
      const bool repeats = function.empty() && !frames.empty() && frames.back() == index;
      if (!repeats && function != stack.call) frames.push_back(index);
    }
    frames.push_back(Intern(FrameKind::kCudaCall, stack.call));
    return frames;
  }

  const PcSamples& samples_;
  const Symbols& symbols_;
  const double least_instruction_ns_;
  std::map<std::tuple<FrameKind, std::string, std::string, int32_t>, uint32_t> frames_;
  std::map<std::string_view, Kernel> kernels_;
  Profile profile_{.kind = ProfileKind::kCuda};
};

}  // namespace

Profile BuildProfile(const GpuWork& work, const PcSamples& samples, Symbols& symbols) {
  std::set<uintptr_t> addresses;
  double total_ns = 0;
  for (const auto& [key, total] : work.totals) {
    total_ns += static_cast<double>(total.ns);
    if (key.stack == nullptr) continue;
    for (const auto& frame : key.stack->native) addresses.insert(frame.return_address);
  }
  symbols.Resolve({addresses.begin(), addresses.end()});
  Builder builder(samples, symbols, std::max(kLeastInstructionShare * total_ns, 1.0));
  for (const auto& [key, total] : work.totals) builder.Add(key, total);
  Profile profile = builder.Take();
  profile.notes = NotesOn(work, samples);
  return profile;
}

}  // namespace laggard::cuda
