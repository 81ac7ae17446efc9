#pragma once

// The content of each type of block. Decoding throws MalformedBlock.

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "model/block.h"
#include "model/profile.h"
#include "model/reading.h"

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

struct NumberedDevice {
  uint32_t number = 0;  // holds until the segment ends
  Device device;
};

struct DeviceList {
  std::vector<NumberedDevice> devices;
  std::vector<Label> labels;  // with NumberedDevice::number for `device`
};

struct StoredSample {
  uint64_t serial = 0;
  std::vector<uint32_t> device_numbers;
  NodeSample rest;  // with no devices or labels
};

struct StoredProfile {
  uint64_t serial = 0;
  Profile profile;
};

std::string Encode(const Identity& identity);
std::string Encode(const CommunicatorList& list);
std::string Encode(const History& history);
std::string Encode(const DeviceList& list);
std::string Encode(const StoredSample& sample);
std::string Encode(const StoredProfile& profile);

void Decode(std::string_view content, Identity& identity);
void Decode(std::string_view content, CommunicatorList& list);
void Decode(std::string_view content, History& history);
void Decode(std::string_view content, DeviceList& list);
void Decode(std::string_view content, StoredSample& sample);
void Decode(std::string_view content, StoredProfile& profile);

}  // namespace laggard::recording
