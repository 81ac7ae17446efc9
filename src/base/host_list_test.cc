#include "base/host_list.h"

#include <gtest/gtest.h>

#include <stdexcept>

namespace laggard {
namespace {

using Hosts = std::vector<std::string>;

TEST(HostList, ExpandsRangesWithTheirWidth) {
  EXPECT_EQ(ExpandHostList("login,node[08-10,3]"),
            (Hosts{"login", "node08", "node09", "node10", "node3"}));
  EXPECT_EQ(ExpandHostList("r[1-2]n[9-10].ib"),
            (Hosts{"r1n9.ib", "r1n10.ib", "r2n9.ib", "r2n10.ib"}));
  EXPECT_EQ(ExpandHostList("a, b"), (Hosts{"a", "b"}));
  EXPECT_EQ(ExpandHostList("n[4294967295]"), Hosts{"n4294967295"});
}

TEST(HostList, RefusesWhatIsMalformedOrHuge) {
  for (const char* list :
       {"", ",", "n[", "n[1", "n[1,", "n]", "n[]", "n[a]", "n[3-1]", "n[1-]", "n[-1]", "n[[1]]",
        "n[0-4294967295]", "a[0-999]b[0-999]", "a[1-60000],b[1-60000]"}) {
    EXPECT_THROW(ExpandHostList(list), std::invalid_argument) << list;
  }
}

}  // namespace
}  // namespace laggard
