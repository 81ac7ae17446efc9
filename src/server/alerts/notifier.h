#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <vector>

#include "server/fleet.h"

namespace laggard {

class AlertBook;

struct NotifierSettings {
  std::vector<std::string> webhooks;
  std::vector<std::string> slack_webhooks;
  std::string public_url;  // of the page, for links; may be empty
  // Between looks at the incidents, and before the first retry.
  std::chrono::milliseconds period{500};
};

// Tells each receiver once of each of this server's incidents, and once of its end. It works on
// threads of its own, and must be destroyed before the fleet.
class Notifier {
 public:
  // Throws std::invalid_argument for a bad URL. No message or log holds more of one than its host.
  Notifier(Fleet& fleet, const NotifierSettings& settings);
  ~Notifier();

 private:
  class Receiver;
  std::unique_ptr<AlertBook> book_;
  std::vector<std::unique_ptr<Receiver>> receivers_;
};

}  // namespace laggard
