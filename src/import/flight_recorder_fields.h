#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "import/flight_recorder_dump.h"

namespace laggard {

// What one entry of a dump says, before it is compared with the others.
struct FlightEntryFields {
  Operation operation;  // its function, size, type, peer and time of issue
  int64_t record_id = -1;
  int64_t collective_number = -1;
  int64_t p2p_number = 0;
  int64_t pg_id = -1;
  int64_t seen_started_ns = 0;
  int64_t seen_completed_ns = 0;
  double duration_ms = 0;
  FlightDump::Group* group = nullptr;
  bool is_p2p = false;
  bool is_gloo = false;
  bool closes_batch = false;
  bool completed = false;
  bool retired = false;
};

// Reads a pickle or JSON. Fills in the NCCL version, groups and statuses of `dump`, and returns the
// entries in the order of the file. Throws DataError.
std::vector<FlightEntryFields> ReadFlightFields(std::string content, FlightDump& dump);

}  // namespace laggard
