#pragma once

#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>
#include <utility>
#include <vector>

#include "base/time.h"
#include "model/block.h"

namespace laggard::test {

// Writes down what the ranks of a job did, one action at a time. Communicator 0 has all ranks, and
// each rank has a host of its own.
class HangJob {
 public:
  using Ranks = std::vector<int>;

  struct Rank {
    Process process;
    std::vector<Block> blocks;
    Block open;
    SignOfLife life{.cpu_time_ns = 0, .io_bytes = 0};
    double cores = 1;
    uint64_t io_bytes_per_s = 0;
    int64_t clock_ahead_ns = 0;
    bool is_gone = false;
    std::map<int, uint32_t> indexes;  // of its communicators
    std::map<std::tuple<int, Function, int>, uint64_t> counts;
  };

  explicit HangJob(int size) : ranks(size), all(size) {
    std::iota(all.begin(), all.end(), 0);
    for (const int rank : all) {
      ranks[rank].process = {"node" + std::to_string(rank), 100 + rank, rank, size};
      ranks[rank].process.job_id = "job";
    }
    AddCommunicator(all);
  }

  int AddCommunicator(const Ranks& members) {
    const int id = communicator_count_++;
    for (size_t place = 0; place < members.size(); ++place) {
      Rank& rank = ranks[members[place]];
      const uint32_t index = rank.indexes.emplace(id, rank.indexes.size()).first->second;
      rank.open.communicators.push_back(
          {index, 0x100U + id, "", static_cast<int>(members.size()), static_cast<int>(place)});
    }
    return id;
  }

  // `call` gives the function, the timing and anything else that matters.
  void Issue(const Ranks& members, Operation call, int communicator = 0) {
    for (const int member : members) {
      Rank& rank = ranks[member];
      call.issue_order = rank.life.operations_issued++;
      call.communicator = rank.indexes.at(communicator);
      call.sequence = rank.counts[{communicator, call.function, call.peer}]++;
      call.enqueue_ns = call.start_ns = call.end_ns = now_ns + rank.clock_ahead_ns;
      const bool is_open = call.timing == Timing::kStarted || call.timing == Timing::kEnqueued;
      (is_open ? rank.life.unfinished : rank.open.operations).push_back(call);
    }
  }

  void Enter(const Ranks& members, int communicator = 0, Function function = Function::kAllReduce) {
    Issue(members, {.function = function, .timing = Timing::kStarted}, communicator);
  }

  // Ends what the ranks have left unfinished.
  void Finish(const Ranks& members) {
    for (const int member : members) {
      Rank& rank = ranks[member];
      for (Operation operation : std::exchange(rank.life.unfinished, {})) {
        operation.timing = Timing::kTrusted;
        operation.end_ns = now_ns + rank.clock_ahead_ns;
        rank.open.operations.push_back(operation);
      }
    }
  }

  void Steps(int count, double seconds_each, const Ranks& members, int communicator = 0,
             Timing timing = Timing::kTrusted) {
    for (int step = 0; step < count; ++step) {
      Pass(seconds_each);
      Issue(members, {.function = Function::kAllReduce, .timing = timing}, communicator);
    }
  }

  // Each second, every rank that is there gives a sign of life.
  void Pass(double seconds) {
    const int64_t until_ns = now_ns + static_cast<int64_t>(seconds * kSecondNs);
    while ((now_ns = (now_ns / kSecondNs + 1) * kSecondNs) <= until_ns) {
      for (Rank& rank : ranks) {
        *rank.life.cpu_time_ns += static_cast<int64_t>(rank.cores * kSecondNs);
        *rank.life.io_bytes += rank.io_bytes_per_s;
        GiveSign(rank);
      }
    }
    now_ns = until_ns;
  }

  void End(const Ranks& members, int communicator = 0) {
    for (const int member : members) {
      Rank& rank = ranks[member];
      rank.open.ended.push_back({rank.indexes.at(communicator), now_ns + rank.clock_ahead_ns});
      GiveSign(rank);
    }
  }

  void Exit(const Ranks& members) {
    for (const int member : members) {
      ranks[member].life.exited = true;
      GiveSign(ranks[member]);
      ranks[member].is_gone = true;
    }
  }

  std::vector<Rank> ranks;
  int64_t now_ns = 1'800'000'000 * kSecondNs;
  Ranks all;

 private:
  void GiveSign(Rank& rank) const {
    if (rank.is_gone) return;
    rank.life.host_ns = now_ns + rank.clock_ahead_ns;
    rank.open.life = rank.life;
    rank.blocks.push_back(std::exchange(rank.open, {}));
  }

  int communicator_count_ = 0;
};

}  // namespace laggard::test
