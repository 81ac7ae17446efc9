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

// The symbols around those of `addresses` that lie in `module`. elfutils would go through the table
// once for each, and PyTorch's has half a million entries.
std::map<uint64_t, std::string_view> FindSymbols(Dwfl_Module* module,
                                                 const std::set<uint64_t>& addresses) {
  std::map<uint64_t, std::string_view> symbols;
  const int count = dwfl_module_getsymtab(module);
  for (int i = 0; i < count; ++i) {
    GElf_Sym symbol{};
    GElf_Addr start = 0;
    const char* name =
        dwfl_module_getsym_info(module, i, &symbol, &start, nullptr, nullptr, nullptr);
    if (name == nullptr || GELF_ST_TYPE(symbol.st_info) != STT_FUNC) continue;
    for (auto at = addresses.lower_bound(start);
         at != addresses.end() && *at - start < symbol.st_size; ++at) {
      // Of several names, the shortest is the public one: "read", not "__libc_read".
      std::string_view& known = symbols[*at];
      if (known.empty() || std::strlen(name) < known.size()) known = name;
    }
  }
  return symbols;
}

}  // namespace

Unwinder::Unwinder(pid_t pid)
    : root_(fmt::format("/proc/{}/root", pid)), session_(dwfl_begin(&kCallbacks), dwfl_end) {
  const auto check = [](int result) {
    if (result != 0) throw std::runtime_error(result > 0 ? std::strerror(result) : dwfl_errmsg(-1));
  };
  check(session_ ? dwfl_linux_proc_report(session_.get(), pid) : -1);
  check(dwfl_report_end(session_.get(), nullptr, nullptr));
  // Files are opened now, or else that would happen while a thread is stopped.
  const auto open_file = [](Dwfl_Module* module, void** user_data, const char*, Dwarf_Addr,
                            void* root) {
    *user_data = root;
    Dwarf_Addr bias = 0;
    dwfl_module_eh_cfi(module, &bias);
    return int{DWARF_CB_OK};
  };
  dwfl_getmodules(session_.get(), open_file, &root_, 0);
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

std::map<uint64_t, std::string> Unwinder::Describe(const std::set<uint64_t>& addresses) {
  std::map<Dwfl_Module*, std::set<uint64_t>> by_module;
  for (const uint64_t address : addresses)
    by_module[dwfl_addrmodule(session_.get(), address)].insert(address);
  std::map<uint64_t, std::string> texts;
  for (const uint64_t address : by_module[nullptr]) texts[address] = "0x (unknown)";
  by_module.erase(nullptr);
  for (const auto& [module, own] : by_module) {
    const std::map<uint64_t, std::string_view> symbols = FindSymbols(module, own);
    std::string_view file =
        dwfl_module_info(module, nullptr, nullptr, nullptr, nullptr, nullptr, nullptr, nullptr);
    // "[vdso: PID]" would differ from rank to rank.
    if (file.starts_with("[vdso")) file = "vdso";
    Dwarf_Addr bias = 0;
    Elf* elf = dwfl_module_getelf(module, &bias);
    for (const uint64_t address : own) {
      std::string function = "0x";
      if (const auto symbol = symbols.find(address); symbol != symbols.end()) {
        function = ReadableName(symbol->second);
      } else if (elf != nullptr && IsInPythonCollector(elf, address - bias)) {
        function = "gc_collect_main";
      }
      texts[address] = fmt::format("{} ({})", function, file);
    }
  }
  return texts;
}

}  // namespace laggard::stacks
