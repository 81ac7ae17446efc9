#pragma once

#include <cstdint>

#include "model/reading.h"

namespace laggard::sensors {

// NodeSensors lists the host first.
inline constexpr uint32_t kHostDevice = 0;

// Adds what was read on another thread, and returns the index that its first device now has.
inline uint32_t AppendPart(NodeSample part, NodeSample& sample) {
  const auto first = static_cast<uint32_t>(sample.devices.size());
  const auto append = [first](auto& items, auto& all) {
    for (auto& item : items) {
      item.device += first;
      all.push_back(std::move(item));
    }
  };
  for (Device& device : part.devices) sample.devices.push_back(std::move(device));
  append(part.readings, sample.readings);
  append(part.labels, sample.labels);
  append(part.events, sample.events);
  append(part.unreadable, sample.unreadable);
  return first;
}

}  // namespace laggard::sensors
