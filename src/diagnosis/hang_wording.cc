#include "diagnosis/hang_wording.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/text.h"
#include "diagnosis/capitalised.h"
#include "model/rank_names.h"

namespace laggard {
namespace {

using State = HangOrigin::State;

constexpr size_t kMostOriginLines = 8;
constexpr size_t kMostUnseenListed = 4096;

Pattern PatternOf(State state) {
  switch (state) {
    case State::kDiffers:
      return Pattern::kMismatch;
    case State::kSilent:
    case State::kExited:
      return Pattern::kDead;
    case State::kBusy:
      return Pattern::kBusy;
    case State::kLagging:
    case State::kInside:
      return Pattern::kStalled;
    default:
      return Pattern::kAbsent;
  }
}

std::string DescribeUsage(const IdleUsage& usage) {
  std::string text = fmt::format("{:.1f} CPU cores", usage.cores.value_or(0));
  if (usage.io_bytes_per_s) {
    text +=
        fmt::format(" and {}/s of I/O", FormatBytes(static_cast<uint64_t>(*usage.io_bytes_per_s)));
  }
  return text;
}

// Each line is put together from clauses that begin with a word of our own.
void MakeSentence(std::string& line) {
  line = Capitalised(line);
  if (!line.ends_with('`')) line += '.';
}

class HangWriter {
 public:
  HangWriter(const ConnectedRanks& job, const Hang& hang, bool is_live)
      : job_(job), hang_(hang), is_live_(is_live) {}

  Finding Write() && {
    finding_.kind = FindingKind::kHang;
    finding_.start_ns = hang_.start_ns;
    if (!is_live_ && hang_.start_ns && hang_.waited_ns) {
      finding_.end_ns = *hang_.start_ns + *hang_.waited_ns;
    }
    finding_.victims = Identities(hang_.victims);
    if (hang_.origins.empty()) {
      WriteUnseenOrigin();
    } else {
      WriteOrigins();
    }
    WriteWaiting();
    WriteDoubts();
    MakeSentence(finding_.summary);
    std::ranges::for_each(finding_.evidence, MakeSentence);
    std::ranges::for_each(finding_.advice, MakeSentence);
    return std::move(finding_);
  }

 private:
  std::vector<RankIdentity> Identities(const std::vector<size_t>& ranks) const {
    std::vector<RankIdentity> identities;
    identities.reserve(ranks.size());
    for (const size_t rank : ranks) identities.push_back(job_.ranks[rank].identity);
    std::ranges::stable_sort(identities, {}, &RankIdentity::rank);
    return identities;
  }

  // "AllReduce 7", "a Recv from rank 3".
  std::string Call(const PlacedOperation& placed) const {
    const Operation& operation = placed.operation;
    std::string text(Name(operation.function));
    if (!IsPointToPoint(operation.function)) {
      return operation.sequence == kUnknownSequence
                 ? text
                 : fmt::format("{} {}", text, operation.sequence);
    }
    const auto peer = placed.group->members.find(operation.peer);
    return fmt::format("a {} {} {}", text, operation.function == Function::kSend ? "to" : "from",
                       peer == placed.group->members.end()
                           ? fmt::format("member {}", operation.peer)
                           : DescribeRanks({job_.ranks[peer->second.rank].identity}));
  }

  static std::string Where(const PlacedOperation& placed) {
    const Communicator& communicator = *placed.group->communicator;
    return fmt::format(
        "on communicator {} ({})",
        communicator.name.empty() ? fmt::format("{:#x}", communicator.id) : communicator.name,
        Plural(communicator.size, "rank"));
  }

  // The call with its size, type and root, as far as those are known.
  std::string FullCall(const PlacedOperation& placed) const {
    const Operation& operation = placed.operation;
    std::string text = Call(placed);
    if (operation.bytes != 0) text += fmt::format(" of {} bytes", FormatCount(operation.bytes));
    if (operation.data_type != DataType::kUnknown) {
      text += fmt::format(" in {}", Name(operation.data_type));
    }
    if (operation.peer >= 0 &&
        (operation.function == Function::kBroadcast || operation.function == Function::kReduce)) {
      text += fmt::format(" with root {}", operation.peer);
    }
    return text;
  }

  // What the origin had to issue: the other half of a Send or Recv, or else the same call.
  std::string Owed(const PlacedOperation& awaited) const {
    if (!IsPointToPoint(awaited.operation.function)) return Call(awaited);
    return awaited.operation.function == Function::kSend ? "the Recv for a peer's Send"
                                                         : "the Send for a peer's Recv";
  }

  // What is wrong with an origin, to follow its name.
  std::string Fault(const HangOrigin& origin) const {
    const std::string owed = Owed(origin.awaited);
    switch (origin.state) {
      case State::kDiffers:
        return fmt::format(
            "issued {}{} where others issued {}", FullCall(*origin.own),
            origin.own->group == origin.awaited.group ? "" : " " + Where(*origin.own),
            FullCall(origin.awaited));
      case State::kSilent:
        return fmt::format("stopped giving signs of life (killed, crashed or frozen) before {}",
                           owed);
      case State::kExited:
        return fmt::format("exited before {}", owed);
      case State::kLeft:
        return fmt::format("destroyed the communicator before {}", owed);
      case State::kNeverIssued:
        return fmt::format("never issued {}", owed);
      case State::kBusy:
        return fmt::format("kept working on the host and did not reach {}", owed);
      case State::kNotStarted:
        return fmt::format("issued {}, which never started on the GPU", owed);
      case State::kLagging:
        return fmt::format("fell behind and never finished {}", Call(*origin.own));
      case State::kInside:
        break;
    }
    return fmt::format(
        "arrived in {}, and the transfer is stuck",
        IsPointToPoint(origin.own->operation.function) ? "a Send and its Recv" : owed);
  }

  std::string Waiters() const {
    if (hang_.ran_on) return "the job ran on, so its results may be wrong";
    if (hang_.victims.empty()) return "the job stands still";
    std::string text = Plural(hang_.victims.size(), "rank");
    text += !is_live_ ? " waited" : hang_.victims.size() == 1 ? " has waited" : " have waited";
    if (hang_.waited_ns && !hang_.ended_at_once) {
      text += " for " + FormatDuration(ToSeconds(*hang_.waited_ns));
    }
    return text;
  }

  void WriteOrigins() {
    const HangOrigin& first = hang_.origins.front();
    finding_.pattern = PatternOf(first.state);
    std::vector<size_t> ranks;
    std::vector<size_t> like_first;
    std::map<std::string, std::vector<size_t>> by_fault;
    for (const HangOrigin& origin : hang_.origins) {
      ranks.push_back(origin.rank);
      if (Fault(origin) == Fault(first)) like_first.push_back(origin.rank);
      const PlacedOperation& placed =
          origin.state == State::kLagging ? *origin.own : origin.awaited;
      by_fault[Fault(origin) + " " + Where(placed)].push_back(origin.rank);
    }
    finding_.ranks = Identities(ranks);
    const size_t more = ranks.size() - like_first.size();
    finding_.summary =
        fmt::format("{}: {} {}{}", Waiters(), DescribeRanks(Identities(like_first)), Fault(first),
                    more == 0 ? "" : fmt::format(" ({} at fault too)", Plural(more, "more rank")));
    for (const auto& [fault, at_fault] : by_fault) {
      if (finding_.evidence.size() == kMostOriginLines) break;
      finding_.evidence.push_back(DescribeRanks(Identities(at_fault)) + " " + fault);
    }
    WriteOriginDetail(first);
    WriteAdvice(first);
    // When the whole job is in the transfer, no rank is more to blame than another.
    if (first.state == State::kInside && hang_.victims.empty()) {
      finding_.victims = std::exchange(finding_.ranks, {});
    }
  }

  void WriteOriginDetail(const HangOrigin& origin) {
    const std::string name = DescribeRanks({job_.ranks[origin.rank].identity});
    if (origin.state == State::kNeverIssued && origin.own) {
      finding_.evidence.push_back(fmt::format(
          "{} also shows {} as unfinished, which its peers finished, as after a GPU error", name,
          Call(*origin.own)));
    }
    if (origin.state == State::kBusy ||
        (origin.state == State::kNeverIssued && origin.usage.cores)) {
      finding_.evidence.push_back(
          fmt::format("{} was still alive, using {}; a waiting rank used {}", name,
                      DescribeUsage(origin.usage), DescribeUsage(hang_.victim_usage)));
    }
    if (origin.state == State::kBusy || (origin.state == State::kNeverIssued && !origin.own)) {
      finding_.late_side = LateSide::kCpu;
    } else if (origin.state == State::kNotStarted) {
      finding_.late_side = LateSide::kGpu;
    }
    if (origin.state == State::kBusy || origin.state == State::kDiffers) {
      finding_.cause = Cause::kWorkload;
    }
  }

  void WriteAdvice(const HangOrigin& origin) {
    const RankIdentity& identity = job_.ranks[origin.rank].identity;
    const std::string name = DescribeRanks(finding_.ranks);
    const bool is_one = finding_.ranks.size() == 1;
    const std::string logs = (is_one ? "the log of " : "the logs of ") + name;
    const std::vector<std::string> hosts = HostsOf(finding_.ranks);
    const std::string on_host = !hosts.empty() ? "on " + FormatList(hosts)
                                : is_one       ? "on the host of " + name
                                               : "on the hosts of " + name;
    const std::string see_stack =
        is_live_ && identity.pid
            ? fmt::format("see where {} is, on {}: `py-spy dump --native --pid {}`",
                          is_one ? "it" : DescribeRanks({identity}), identity.host, *identity.pid)
            : fmt::format(
                  "read the end of {}; if the job hangs again, take its stack: "
                  "`py-spy dump --native --pid PID`",
                  logs);
    const std::string see_gpu =
        fmt::format("look for GPU errors {}: `dmesg -T | grep -i xid`", on_host);
    std::vector<std::string>& advice = finding_.advice;
    switch (origin.state) {
      case State::kDiffers:
        advice = {
            "the ranks took different paths through the code: make all of them issue the same "
            "collectives, with the same sizes and types, in the same order",
            "a restart or another node will not help; in PyTorch, "
            "TORCH_DISTRIBUTED_DEBUG=DETAIL stops at the first call that differs"};
        break;
      case State::kSilent:
        advice = {fmt::format("read the end of {}, and look for a kill {}: `dmesg -T | grep "
                              "-iE 'killed process|xid'`",
                              logs, on_host),
                  "the job cannot recover: stop it, and restart from the last checkpoint"};
        break;
      case State::kExited:
      case State::kLeft:
        advice = {
            fmt::format("read the end of {} for an exception; if there is none, the batches "
                        "may have run out there first",
                        logs)};
        break;
      case State::kBusy:
        advice = {"it may yet arrive, as after a checkpoint: do not drain anything", see_stack,
                  "if the work is meant, give the process group a timeout that outlasts it"};
        break;
      case State::kNeverIssued:
        if (!origin.own) {
          advice = {see_stack,
                    "usual causes are a stuck data loader, a lock, a caught exception, or a "
                    "branch that not all ranks take"};
          break;
        }
        [[fallthrough]];
      case State::kNotStarted:
      case State::kLagging:
        advice = {see_gpu, "if there are none, suspect a kernel of the job's own that never ends"};
        break;
      case State::kInside:
        advice = {fmt::format("check the links, and dmesg for Xid and NIC errors, {}", on_host),
                  "restart with NCCL_DEBUG=WARN; if it recurs on other hosts, try a newer NCCL"};
        break;
    }
  }

  // The numbers of the job's ranks that the input lacks.
  std::vector<RankIdentity> UnseenRanks() const {
    std::set<int32_t> seen;
    for (const ConnectedRanks::Rank& rank : job_.ranks) {
      if (!rank.identity.rank) return {};
      seen.insert(*rank.identity.rank);
    }
    std::vector<RankIdentity> unseen;
    for (int32_t rank = 0; rank < job_.world_size && unseen.size() < kMostUnseenListed; ++rank) {
      if (!seen.contains(rank)) unseen.push_back({rank});
    }
    return unseen;
  }

  void WriteUnseenOrigin() {
    const std::vector<RankIdentity> unseen = UnseenRanks();
    finding_.pattern = Pattern::kAbsent;
    finding_.confidence = Confidence::kLow;
    // One of several unseen ranks, or one that may wait for a rank that was seen, can be a victim.
    if (unseen.size() == 1 && hang_.victims.size() == job_.ranks.size()) finding_.ranks = unseen;
    finding_.summary = fmt::format(
        "{} needs {}, of which there is no record; {}", Call(*hang_.awaits_unseen),
        unseen.empty() ? "a rank" : (unseen.size() == 1 ? "" : "some of ") + DescribeRanks(unseen),
        Waiters());
    finding_.evidence.push_back(fmt::format("every member that was seen arrived in {} {}",
                                            Call(*hang_.awaits_unseen),
                                            Where(*hang_.awaits_unseen)));
    finding_.advice = {
        "check that the unseen ranks are alive: a rank that crashed leaves no dump",
        "gather the files of all hosts in one folder and run `laggard analyze` on it"};
  }

  void WriteWaiting() {
    if (!hang_.indirect_victims.empty() && !hang_.origins.empty() &&
        finding_.pattern != Pattern::kStalled) {
      finding_.evidence.push_back(
          fmt::format("{} waited only for ranks that were waiting themselves",
                      DescribeRanks(Identities(hang_.indirect_victims))));
    }
    if (hang_.waited_ns) {
      finding_.gpu_hours_lost =
          ToSeconds(*hang_.waited_ns) / 3600 * static_cast<double>(job_.ranks.size());
    }
  }

  void Doubt(Confidence at_most, std::string reason) {
    finding_.confidence = std::max(finding_.confidence, at_most);
    finding_.evidence.push_back(std::move(reason));
  }

  void WriteDoubts() {
    if (const auto unseen = UnseenRanks(); !unseen.empty()) {
      Doubt(Confidence::kMedium, fmt::format("there is no record of {}", DescribeRanks(unseen)));
    }
    if (hang_.no_majority) {
      Doubt(Confidence::kMedium, "no side is a majority, so it cannot be told which is wrong");
    }
    if (hang_.ran_on) return;
    if (hang_.ended_at_once) {
      Doubt(Confidence::kMedium,
            "the other ranks left from inside the operation at once; a job that was interrupted "
            "can look the same");
    }
    if (!hang_.waited_ns && finding_.pattern == Pattern::kStalled) {
      Doubt(Confidence::kLow, "a dump does not say how long this had lasted");
    }
    if (hang_.origins.empty()) return;
    const ProcessProgress& origin = *job_.ranks[hang_.origins.front().rank].process;
    if (!origin.process().kernel_events && !origin.is_dump()) {
      Doubt(Confidence::kMedium, "without kernel events, this rests on what each rank has issued");
    }
    if (origin.life() &&
        (origin.life()->operations_lost > 0 || UnseenCallCount(*origin.life()) > 0)) {
      Doubt(Confidence::kMedium,
            "some of the origin's calls were not recorded, and it may be waiting in one of them");
    }
  }

  const ConnectedRanks& job_;
  const Hang& hang_;
  const bool is_live_;
  Finding finding_;
};

}  // namespace

Finding DescribeHang(const ConnectedRanks& job, const Hang& hang, bool is_live) {
  return HangWriter(job, hang, is_live).Write();
}

}  // namespace laggard
