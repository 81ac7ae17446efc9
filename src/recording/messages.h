#pragma once

// The content of each type of block. Decoding throws MalformedBlock.

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "model/block.h"

namespace laggard::recording {

struct Identity {
  uint64_t recording_id = 0;  // the same in all segments of one process
  uint64_t segment = 0;       // counts up from 0
  Process process;
};

struct CommunicatorList {
  std::vector<Communicator> communicators;
};

struct History {
  uint64_t serial = 0;     // counts the process's history blocks, those that were lost included
  std::string operations;  // from EncodeOperations
  Block rest;              // with no communicators or operations
};

std::string Encode(const Identity& identity);
std::string Encode(const CommunicatorList& list);
std::string Encode(const History& history);

void Decode(std::string_view content, Identity& identity);
void Decode(std::string_view content, CommunicatorList& list);
void Decode(std::string_view content, History& history);

}  // namespace laggard::recording
