#include "support/profiler_samples.h"

#include <iomanip>
#include <sstream>

#include "support/command.h"

namespace laggard::test {

std::string InspectorSample::Line() const {
  const bool is_message = function == "Send" || function == "Recv";
  const std::string prefix = is_message ? "\"p2p" : "\"coll";
  const int64_t stop_us = start_us + duration_us + stop_lag_us;
  std::ostringstream line;
  line << R"({"header":{"id":")" << communicator << R"(","comm_name":"unknown","rank":)" << rank
       << R"(,"n_ranks":)" << ranks << R"(,"nnodes":1},"metadata":{)"
       << R"("inspector_output_format_version":"v4.0","git_rev":"",)"
       << R"("rec_mechanism":"nccl_profiler_interface","dump_timestamp_us":)"
       << kSampleEpochUs + (dump_us != 0 ? dump_us : stop_us + 5) << R"(,"hostname":"node1","pid":)"
       << pid << "}," << prefix << R"(_perf":{)" << prefix << R"(":")" << function << "\","
       << prefix << "_sn\":" << number << ',';
  if (is_message) line << "\"p2p_peer\":" << peer << ',';
  line << prefix << "_msg_size_bytes\":" << bytes << ',' << prefix
       << "_exec_time_us\":" << duration_us << ',' << prefix << R"(_timing_source":")"
       << timing_source << "\"," << prefix << "_algobw_gbs\":10.485760," << prefix
       << "_busbw_gbs\":15.728640";
  const auto write_trace = [&](const char* unit, int64_t enqueue, int64_t start, int64_t stop) {
    line << ",\"event_trace" << unit << "\":{" << prefix << "_start" << unit << "\":" << enqueue
         << ',' << prefix << "_stop" << unit << "\":" << enqueue + 1 << ",\"kernel_events\":[";
    // Each channel starts later and stops sooner than the one before.
    for (int i = 0; i < channels; ++i) {
      line << (i > 0 ? "," : "") << "{\"channel_id\":" << i << ",\"kernel_start" << unit
           << "\":" << start + i << ",\"kernel_stop" << unit << "\":" << stop - i
           << ",\"kernel_record" << unit << "\":" << stop - i << '}';
    }
    line << "]}";
  };
  if (verbose) {
    write_trace("_sn", 1, 3, 99);
    write_trace("_ts", kSampleEpochUs + enqueue_us, kSampleEpochUs + start_us + start_lag_us,
                kSampleEpochUs + stop_us);
  }
  line << "}}\n";
  return line.str();
}

std::string TraceEvent(std::string_view category, std::string_view name, double start_us,
                       double duration_us, std::string_view arguments, int thread) {
  std::ostringstream event;
  event << std::fixed << std::setprecision(3) << "  {\n    \"ph\": \"X\", \"cat\": \"" << category
        << R"(", "name": ")" << name << R"(", "pid": 4242, "tid": )" << thread
        << ",\n    \"ts\": " << start_us << ", \"dur\": " << duration_us
        << ",\n    \"args\": {\n      " << arguments << "\n    }\n  }";
  return event.str();
}

std::string TraceFile(int rank, int world_size, const std::vector<std::string>& events,
                      std::string_view members) {
  std::ostringstream file;
  file << "{\n  \"schemaVersion\": 1,\n  \"distributedInfo\": {\"backend\": \"nccl\", \"rank\": "
       << rank << ", \"world_size\": " << world_size << "},\n  " << members
       << "\"traceEvents\": [\n";
  for (const std::string& event : events) file << (&event == events.data() ? "" : ",\n") << event;
  file << "\n  ]\n}\n";
  return file.str();
}

std::string Gzipped(std::string_view content) {
  return RunCommand({"/usr/bin/env", "gzip", "-c"}, {}, std::string(content)).out;
}

}  // namespace laggard::test
