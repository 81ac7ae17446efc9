#include "base/cpu_list.h"

#include <algorithm>
#include <set>

#include "base/parse_number.h"
#include "base/text.h"

namespace laggard {

CpuList::CpuList(std::string_view text) {
  constexpr unsigned kMostCpus = 8192;
  std::set<unsigned> cpus;
  for (const std::string_view range : SplitList(text)) {
    const size_t dash = range.find('-');
    const auto first = ParseNumber<unsigned>(range.substr(0, dash));
    const auto last =
        dash == std::string_view::npos ? first : ParseNumber<unsigned>(range.substr(dash + 1));
    if (!first || !last || *last >= kMostCpus) return;
    for (unsigned cpu = *first; cpu <= *last; ++cpu) cpus.insert(cpus.end(), cpu);
  }
  cpus_.assign(cpus.begin(), cpus.end());
}

bool CpuList::Overlaps(const CpuList& other) const {
  return std::ranges::any_of(
      cpus_, [&](unsigned cpu) { return std::ranges::binary_search(other.cpus_, cpu); });
}

bool CpuList::IsWithin(const CpuList& other) const {
  return std::ranges::includes(other.cpus_, cpus_);
}

}  // namespace laggard
