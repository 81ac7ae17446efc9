#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "model/fleet.h"

namespace laggard {

// All but the first are resolves.
enum class AlertEvent : uint8_t { kOpened, kOver, kWithdrawn, kJobEnded, kJobSilent };

// While the incident lasts.
std::optional<double> GpuHoursLostPerHour(const Incident& incident);

// The bodies that are posted, as in docs/alerts.md. `public_url` may be empty.
std::string WebhookMessage(AlertEvent event, const Incident& incident,
                           const std::string& public_url);
std::string SlackMessage(AlertEvent event, const Incident& incident, const std::string& public_url);

}  // namespace laggard
