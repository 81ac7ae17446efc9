#include "sensors/stacks/unwind/python_collector.h"

#include <gelf.h>

#include <cstring>
#include <optional>
#include <string_view>

namespace laggard::stacks {
namespace {

using namespace std::string_view_literals;

struct Section {
  std::string_view bytes;
  uint64_t address = 0;
};

Section FindSection(Elf* elf, std::string_view name) {
  size_t names = 0;
  if (elf_getshdrstrndx(elf, &names) != 0) return {};
  for (Elf_Scn* section = nullptr; (section = elf_nextscn(elf, section)) != nullptr;) {
    GElf_Shdr header{};
    if (gelf_getshdr(section, &header) == nullptr) continue;
    const char* own_name = elf_strptr(elf, names, header.sh_name);
    if (own_name == nullptr || own_name != name) continue;
    const Elf_Data* data = elf_rawdata(section, nullptr);
    if (data == nullptr || data->d_buf == nullptr) break;
    return {{static_cast<const char*>(data->d_buf), data->d_size}, header.sh_addr};
  }
  return {};
}

template <typename Number>
Number NumberAt(std::string_view bytes, size_t offset) {
  Number number{};
  std::memcpy(&number, &bytes[offset], sizeof number);
  return number;
}

// In a probe's note, the address of its flag comes just before its names.
std::optional<uint64_t> ProbeFlagAddress(Elf* elf) {
  const std::string_view notes = FindSection(elf, ".note.stapsdt").bytes;
  const size_t names = notes.find("python\0gc__done\0"sv, sizeof(uint64_t));
  if (names == std::string_view::npos) return std::nullopt;
  return NumberAt<uint64_t>(notes, names - sizeof(uint64_t));
}

// The code of the function around `address`, by the sorted table of unwind entries.
Section FunctionAround(Elf* elf, uint64_t address) {
  // Version 1, then how the fields are encoded: linkers write 4-byte offsets from the table.
  constexpr std::string_view kUsualHead = "\x01\x1b\x03\x3b";
  constexpr size_t kHeadBytes = 12;
  constexpr size_t kEntryBytes = 8;
  const Section table = FindSection(elf, ".eh_frame_hdr");
  const Section text = FindSection(elf, ".text");
  if (!table.bytes.starts_with(kUsualHead)) return {};
  uint64_t start = 0;
  for (size_t at = kHeadBytes; at + kEntryBytes <= table.bytes.size(); at += kEntryBytes) {
    const uint64_t next = table.address + NumberAt<int32_t>(table.bytes, at);
    if (next > address) {
      if (start - text.address >= text.bytes.size()) break;
      return {text.bytes.substr(start - text.address, next - start), start};
    }
    start = next;
  }
  return {};
}

}  // namespace

bool IsInPythonCollector(Elf* elf, uint64_t address) {
  const std::optional<uint64_t> flag = ProbeFlagAddress(elf);
  if (!flag) return false;
  const Section code = FunctionAround(elf, address);
  for (size_t end = sizeof(int32_t); end <= code.bytes.size(); ++end) {
    // An operand is relative to the end of its instruction, where a one-byte constant may follow
    // it.
    const uint64_t operand =
        code.address + end + NumberAt<int32_t>(code.bytes, end - sizeof(int32_t));
    if (operand == *flag || operand + 1 == *flag) return true;
  }
  return false;
}

}  // namespace laggard::stacks
