#include "plugin/cupti/symbols.h"

#include <cxxabi.h>
#include <elf.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstdlib>
#include <memory>
#include <span>

#include "base/file_descriptor.h"
#include "base/hash.h"
#include "plugin/cupti/loaded_objects.h"

namespace laggard::cuda {
namespace {

constexpr size_t kMostKnownAddresses = 1 << 16;
constexpr size_t kLongestMangledName = 4096;
constexpr size_t kLongestName = 1024;
constexpr size_t kSymbolsPerRead = 4096;

// Fewer where the file ends. It is not mapped, as one that shrinks would then kill the process.
template <typename Item>
std::vector<Item> ReadItems(int file, uint64_t offset, size_t count) {
  std::vector<Item> items(count);
  const ssize_t bytes = pread(file, items.data(), count * sizeof(Item), offset);
  items.resize(std::max<ssize_t>(bytes, 0) / sizeof(Item));
  return items;
}

// The mangled name of the function before each of the sorted return addresses, where there is one.
std::vector<std::string> FunctionNames(const LoadedObject& object,
                                       std::span<const uintptr_t> addresses) {
  std::vector<std::string> names(addresses.size());
  const FileDescriptor file(
      open(object.path.empty() ? "/proc/self/exe" : object.path.c_str(), O_RDONLY | O_CLOEXEC));
  const auto header = ReadItems<Elf64_Ehdr>(file.number(), 0, 1);
  if (header.empty()) return names;
  const auto sections = ReadItems<Elf64_Shdr>(file.number(), header[0].e_shoff, header[0].e_shnum);
  auto table = std::ranges::find(sections, SHT_SYMTAB, &Elf64_Shdr::sh_type);
  if (table == sections.end())
    table = std::ranges::find(sections, SHT_DYNSYM, &Elf64_Shdr::sh_type);
  if (table == sections.end() || table->sh_link >= sections.size()) return names;
  const uint64_t count = table->sh_size / sizeof(Elf64_Sym);
  for (uint64_t done = 0; done < count; done += kSymbolsPerRead) {
    const auto symbols =
        ReadItems<Elf64_Sym>(file.number(), table->sh_offset + done * sizeof(Elf64_Sym),
                             std::min(kSymbolsPerRead, count - done));
    if (symbols.empty()) break;
    for (const Elf64_Sym& symbol : symbols) {
      if (ELF64_ST_TYPE(symbol.st_info) != STT_FUNC) continue;
      const uintptr_t begin = object.bias + symbol.st_value;
      for (auto inside = std::ranges::upper_bound(addresses, begin);
           inside != addresses.end() && *inside <= begin + symbol.st_size; ++inside) {
        std::string& name = names[inside - addresses.begin()];
        // An alias is no better than the first name, unless it is the public one.
        if (!name.empty() && ELF64_ST_BIND(symbol.st_info) == STB_LOCAL) continue;
        const auto text =
            ReadItems<char>(file.number(), sections[table->sh_link].sh_offset + symbol.st_name,
                            kLongestMangledName);
        const std::string alias(text.begin(), std::ranges::find(text, '\0'));
        // NCCL gives each function a second name for profilers, with a "p" before it.
        if (name.empty() || !alias.ends_with(name)) name = alias;
      }
    }
  }
  return names;
}

bool IsProfilerOrCuda(const LoadedObject& object) {
  return object.Holds(std::bit_cast<uintptr_t>(&Demangle)) ||
         object.file_name().starts_with("libcupti") || object.file_name().starts_with("libcuda.") ||
         object.file_name().starts_with("libcudart");
}

}  // namespace

void Symbols::Resolve(std::vector<uintptr_t> addresses) {
  const std::vector<LoadedObject> objects = LoadedObjects();
  uint64_t objects_hash = 0;
  for (const LoadedObject& object : objects) {
    objects_hash = HashText(object.path, objects_hash + object.bias);
  }
  // Another library may now lie where one was.
  if (objects_hash != objects_hash_ || known_.size() > kMostKnownAddresses) known_.clear();
  objects_hash_ = objects_hash;
  std::erase_if(addresses, [&](uintptr_t address) { return !known_.try_emplace(address).second; });
  std::ranges::sort(addresses);
  for (const LoadedObject& object : objects) {
    if (object.begin >= object.end) continue;
    const std::span<const uintptr_t> own(std::ranges::lower_bound(addresses, object.begin),
                                         std::ranges::lower_bound(addresses, object.end));
    if (own.empty()) continue;
    const std::vector<std::string> names = FunctionNames(object, own);
    for (size_t i = 0; i < own.size(); ++i) {
      known_[own[i]] = {
          WithoutParameters(Demangle(names[i])),
          std::string(object.path.empty() ? program_invocation_short_name : object.file_name()),
          IsProfilerOrCuda(object)};
    }
  }
}

std::string Demangle(const std::string& name) {
  // A name such as "f" would be taken for a type.
  if (!name.starts_with("_Z")) return name.substr(0, kLongestName);
  int status = 0;
  const std::unique_ptr<char, decltype(&std::free)> plain(
      abi::__cxa_demangle(name.c_str(), nullptr, nullptr, &status), &std::free);
  return (plain ? std::string(plain.get()) : name).substr(0, kLongestName);
}

std::string WithoutParameters(std::string function) {
  const size_t close = function.rfind(')');
  if (close == std::string::npos || function.find("::", close) != std::string::npos)
    return function;
  int depth = 0;
  for (size_t at = close; at > 0; --at) {
    depth += function[at] == ')' ? 1 : function[at] == '(' ? -1 : 0;
    if (depth == 0) return function.erase(at);
  }
  return function;
}

}  // namespace laggard::cuda
