#include "report/web_page.h"

#include "web_assets.h"

namespace laggard {

std::string WebPage(std::string_view embedded_json) {
  std::string page(kWebBeforeData);
  // In JSON, "<" stands only within strings, where the escape means the same.
  for (const char c : embedded_json) {
    if (c == '<') {
      page += "\\u003c";
    } else {
      page += c;
    }
  }
  return page.append(kWebAfterData);
}

std::string_view WebPagePolicy() { return kWebPolicy; }

}  // namespace laggard
