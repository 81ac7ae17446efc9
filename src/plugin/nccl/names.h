#pragma once

// NCCL describes an operation in strings. Each of these accepts null.

#include <cstdint>

#include "model/operation.h"

namespace laggard::plugin {

struct Element {
  DataType type = DataType::kUnknown;
  uint8_t bytes = 0;
};

Function ParseFunction(const char* name);
Element ParseDataType(const char* name);
Algorithm ParseAlgorithm(const char* name);
Protocol ParseProtocol(const char* name);

}  // namespace laggard::plugin
