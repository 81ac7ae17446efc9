#include "sensors/stacks/unwind/unwinder.h"

#include <cxxabi.h>
#include <elfutils/libdwfl.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <string_view>

#include "sensors/stacks/unwind/python_collector.h"

namespace laggard::stacks {
namespace {

constexpr size_t kMostFrames = 512;

// A rank in a container has its files under its own root, which `user_data` names.
int FindElf(Dwfl_Module* module, void** user_data, const char* name, Dwarf_Addr base,
            char** file_name, Elf** elf) {
  if (*user_data != nullptr && name[0] == '/') {
    const std::string path = *static_cast<const std::string*>(*user_data) + name;
    struct stat status{};
    if (stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode))
      return open(path.c_str(), O_RDONLY | O_CLOEXEC);
  }
  return dwfl_linux_proc_find_elf(module, user_data, name, base, file_name, elf);
}

int FindNoDebugFile(Dwfl_Module*, void**, const char*, Dwarf_Addr, const char*, const char*,
                    GElf_Word, char**) {
  return -1;
}

constexpr Dwfl_Callbacks kCallbacks{.find_elf = FindElf, .find_debuginfo = FindNoDebugFile};

// Without its version and its parameters, as py-spy gives it.
std::string ReadableName(std::string_view symbol) {
  std::string name(symbol.substr(0, symbol.find('@')));
  if (!name.starts_with("_Z")) return name;
  const std::unique_ptr<char, void (*)(void*)> demangled(
      abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr), std::free);
  if (!demangled) return name;
  name = demangled.get();
  int depth = 0;
  for (size_t i = name.rfind(')') + 1; i-- > 0;) {
    depth += name[i] == ')' ? 1 : name[i] == '(' ? -1 : 0;
    if (depth == 0) return name.substr(0, i);
  }
  return name;
}

}  // namespace

Unwinder::Unwinder(pid_t pid)
    : root_(fmt::format("/proc/{}/root", pid)), session_(dwfl_begin(&kCallbacks), dwfl_end) {
  const auto check = [](int result) {
    if (result != 0) throw std::runtime_error(result > 0 ? std::strerror(result) : dwfl_errmsg(-1));
  };
  check(session_ ? dwfl_linux_proc_report(session_.get(), pid) : -1);
  check(dwfl_report_end(session_.get(), nullptr, nullptr));
  const auto give_root = [](Dwfl_Module*, void** user_data, const char*, Dwarf_Addr, void* root) {
    *user_data = root;
    return int{DWARF_CB_OK};
  };
  dwfl_getmodules(session_.get(), give_root, &root_, 0);
  check(dwfl_linux_proc_attach(session_.get(), pid, /*assume_ptrace_stopped=*/true));
}

std::vector<uint64_t> Unwinder::Addresses(pid_t thread) {
  std::vector<uint64_t> addresses;
  const auto note = [](Dwfl_Frame* frame, void* argument) -> int {
    auto& found = *static_cast<std::vector<uint64_t>*>(argument);
    Dwarf_Addr address = 0;
    bool is_running = false;
    if (!dwfl_frame_pc(frame, &address, &is_running)) return DWARF_CB_ABORT;
    // A return address may already lie in the next function.
    found.push_back(is_running ? address : address - 1);
    return found.size() < kMostFrames ? DWARF_CB_OK : DWARF_CB_ABORT;
  };
  dwfl_getthread_frames(session_.get(), thread, note, &addresses);
  return addresses;
}

const std::string& Unwinder::Describe(uint64_t address) {
  std::string& text = descriptions_[address];
  if (!text.empty()) return text;
  Dwfl_Module* module = dwfl_addrmodule(session_.get(), address);
  if (module == nullptr) return text = "0x (unknown)";
  GElf_Off offset = 0;
  GElf_Sym symbol{};
  const char* name =
      dwfl_module_addrinfo(module, address, &offset, &symbol, nullptr, nullptr, nullptr);
  const std::string_view file =
      dwfl_module_info(module, nullptr, nullptr, nullptr, nullptr, nullptr, nullptr, nullptr);
  Dwarf_Addr bias = 0;
  Elf* elf = dwfl_module_getelf(module, &bias);
  std::string function = "0x";
  // Short of a match, elfutils offers the nearest label before the address.
  if (name != nullptr && offset < symbol.st_size) {
    function = ReadableName(name);
  } else if (elf != nullptr && IsInPythonCollector(elf, address - bias)) {
    function = "gc_collect_main";
  }
  // "[vdso: PID]" would differ from rank to rank.
  return text = fmt::format("{} ({})", function, file.starts_with("[vdso") ? "vdso" : file);
}

}  // namespace laggard::stacks
