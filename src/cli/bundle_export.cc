#include "cli/bundle_export.h"

#include <fmt/format.h>

#include <algorithm>
#include <iostream>
#include <map>
#include <set>
#include <stdexcept>

#include "base/staged_file.h"
#include "base/text.h"
#include "base/time.h"
#include "cli/inputs.h"
#include "cli/reporting.h"
#include "model/reading_names.h"
#include "report/bundle.h"

namespace laggard {
namespace {

constexpr size_t kMostHosts = 8;
constexpr int64_t kMarginNs = 5 * 60 * kSecondNs;  // on both sides of a finding's start and end

using Choice = std::pair<const JobReport*, const Finding*>;

Choice ChooseFinding(const std::vector<JobReport>& jobs, int64_t id) {
  std::vector<Choice> choices;
  std::vector<std::string> job_names;
  std::vector<int64_t> ids;
  for (const JobReport& job : jobs) {
    for (const Finding& finding : job.findings) {
      ids.push_back(finding.id);
      if (id == 0 ? &finding != &job.findings.front() : finding.id != id) continue;
      choices.emplace_back(&job, &finding);
      job_names.push_back(job.id.value_or("readings of no job"));
    }
  }
  if (choices.size() == 1) return choices.front();
  if (ids.empty())
    throw std::runtime_error("the input has no finding, so there is nothing to pack");
  if (choices.empty()) {
    throw std::invalid_argument(
        fmt::format("--finding {}: the findings are {}", id, FormatNumberRanges(ids)));
  }
  throw std::invalid_argument(
      "several jobs have such a finding; choose one with --job or --host: " +
      FormatList(job_names));
}

// In the finding's order. An empty name is a host that the input does not name.
std::vector<std::string> SuspectHosts(const Finding& finding) {
  std::vector<std::string> hosts;
  const auto add = [&](const std::string& host) {
    if (std::ranges::count(hosts, host) == 0) hosts.push_back(host);
  };
  if (finding.node) {
    add(finding.node->host);
    std::ranges::for_each(finding.node->other_hosts, add);
  } else if (finding.slow_operation) {
    std::ranges::for_each(finding.slow_operation->suspect_hosts, add);
  } else {
    for (const RankIdentity& rank : finding.ranks) add(rank.host);
  }
  return hosts;
}

std::string_view ShortName(std::string_view host) {
  const bool is_address = host.find_first_not_of("0123456789.") == std::string_view::npos;
  return is_address ? host : host.substr(0, host.find('.'));
}

// A host of the job with readings, no finding and no check that found anything. One that an agent
// watched goes first.
std::string ChoosePeer(const JobReport& job, const Inputs& inputs) {
  std::map<std::string_view, std::string> healthy;
  for (const RankReport& rank : job.ranks)
    healthy[ShortName(rank.identity.host)] = rank.identity.host;
  for (const Check& check : job.checks) healthy[ShortName(check.host)] = check.host;
  for (const Check& check : job.checks) {
    if (check.status == CheckStatus::kFound) healthy.erase(ShortName(check.host));
  }
  for (const Finding& finding : job.findings) {
    for (const std::string& host : SuspectHosts(finding)) healthy.erase(ShortName(host));
  }
  healthy.erase("");
  for (const bool snapshot : {false, true}) {
    for (const auto& source : inputs.nodes) {
      const auto host = healthy.find(ShortName(source->node().host));
      if (host != healthy.end() && source->node().snapshot == snapshot) return host->second;
    }
  }
  return "";
}

// Keeps the samples near the finding's start and end, and of the others their events.
class SampleChooser {
 public:
  SampleChooser(const JobReport& job, const Finding& finding)
      : start_ns_(finding.start_ns ? finding.start_ns : job.start_ns),
        end_ns_(finding.end_ns ? finding.end_ns : job.end_ns) {}

  void Offer(NodeSample sample, NodeEvidence& evidence) {
    if (!start_ns_ && !evidence.node.snapshot) start_ns_ = sample.host_ns;
    const auto is_near = [&](std::optional<int64_t> ns) {
      return ns && std::abs(sample.host_ns - *ns) <= kMarginNs;
    };
    if (evidence.node.snapshot || is_near(start_ns_) || is_near(end_ns_)) {
      RestateLabels(evidence.node.host, sample);
    } else {
      thinned_ = true;
      for (const auto& [device, property, text] : sample.labels) {
        skipped_labels_[KeyOf(evidence.node.host, sample.devices[device])][property] = text;
      }
      if (sample.events.empty()) return;
      sample = {.host_ns = sample.host_ns, .devices = sample.devices, .events = sample.events};
    }
    evidence.samples.push_back(std::move(sample));
  }

  bool thinned() const { return thinned_; }

 private:
  static std::string KeyOf(const std::string& host, const Device& device) {
    return host + " " + Describe(device);
  }

  // A label may have been given once, long before.
  void RestateLabels(const std::string& host, NodeSample& sample) {
    for (uint32_t device = 0; device < sample.devices.size() && !skipped_labels_.empty();
         ++device) {
      const auto skipped = skipped_labels_.extract(KeyOf(host, sample.devices[device]));
      if (!skipped) continue;
      for (const auto& [property, text] : skipped.mapped()) {
        sample.labels.insert(sample.labels.begin(), {device, property, text});
      }
    }
  }

  std::optional<int64_t> start_ns_;
  std::optional<int64_t> end_ns_;
  std::map<std::string, std::map<Property, std::string>> skipped_labels_;
  bool thinned_ = false;
};

// Pasted output that names no host is a suspect's if it shows one of its GPUs, or if there is no
// other host that it could be from.
void DropStrangers(const JobReport& job, Bundle& bundle) {
  std::set<std::string> hosts;
  std::set<std::string> uuids;
  for (const Check& check : job.checks) hosts.insert(check.host);
  for (const RankReport& rank : job.ranks) {
    hosts.insert(rank.identity.host);
    if (std::ranges::count(bundle.hosts, rank.identity.host) > 0)
      uuids.insert(rank.identity.gpu.uuid);
  }
  if (hosts.size() <= 1 || std::ranges::count(bundle.hosts, "") > 0) return;
  uuids.erase("");
  std::erase_if(bundle.nodes, [&](const NodeEvidence& evidence) {
    return evidence.node.host.empty() && std::ranges::none_of(evidence.samples, [&](auto& sample) {
             return std::ranges::any_of(sample.devices, [&](const Device& device) {
               return uuids.contains(device.gpu.uuid);
             });
           });
  });
}

// The redactor learns from every node, since a finding's words may name any.
void GatherReadings(const JobReport& job, Inputs& inputs, Bundle& bundle, Redactor* redactor) {
  SampleChooser chooser(job, bundle.job.findings.front());
  for (const auto& source : inputs.nodes) {
    const std::string_view host = ShortName(source->node().host);
    NodeEvidence evidence{source->node(), !host.empty() && host == ShortName(bundle.peer)};
    const auto suspect = std::ranges::find(bundle.hosts, host, ShortName);
    if (suspect != bundle.hosts.end()) evidence.node.host = *suspect;
    const bool wanted = suspect != bundle.hosts.end() || evidence.is_peer || host.empty();
    if (!wanted && redactor == nullptr) continue;
    if (redactor != nullptr) redactor->LearnFrom(source->node());
    std::vector<std::string> notes;
    for (NodeSample sample; source->Next(sample, notes);) {
      if (redactor != nullptr) redactor->LearnFrom(sample);
      if (wanted) chooser.Offer(sample, evidence);
    }
    if (!wanted) continue;
    bundle.notes.insert(bundle.notes.end(), notes.begin(), notes.end());
    if (!evidence.samples.empty()) bundle.nodes.push_back(std::move(evidence));
  }
  DropStrangers(job, bundle);
  if (std::ranges::all_of(bundle.nodes, &NodeEvidence::is_peer)) {
    bundle.notes.emplace_back("The input has no readings of a suspect host.");
  } else if (chooser.thinned()) {
    bundle.notes.push_back(
        fmt::format("The readings are those within {} of the finding's start and end.",
                    FormatDuration(ToSeconds(kMarginNs))));
  }
}

Bundle BundleOf(const JobReport& job, const Finding& finding, Inputs& inputs, Redactor* redactor) {
  Bundle bundle{.job = job, .hosts = SuspectHosts(finding), .peer = ChoosePeer(job, inputs)};
  if (bundle.hosts.size() > kMostHosts) {
    bundle.notes.push_back(fmt::format("This holds the first {} of the finding's {}.", kMostHosts,
                                       Plural(bundle.hosts.size(), "host")));
    bundle.hosts.resize(kMostHosts);
  }
  const auto is_other = [&](const std::string& host) {
    return std::ranges::count(bundle.hosts, host) == 0 && (host.empty() || host != bundle.peer);
  };
  bundle.job.findings = {finding};
  bundle.job.findings.front().flamegraphs.clear();  // they need the recording
  bundle.job.bandwidths.clear();
  std::erase_if(bundle.job.checks, [&](const Check& check) { return is_other(check.host); });
  std::erase_if(bundle.job.ranks,
                [&](const RankReport& rank) { return is_other(rank.identity.host); });
  GatherReadings(job, inputs, bundle, redactor);
  return bundle;
}

Redactor RedactorFor(const BundleRequest& request, const AnalyzedInputs& analyzed,
                     const Inputs& inputs) {
  using enum Redactor::Kind;
  Redactor redactor;
  for (const JobReport& job : analyzed.jobs) redactor.LearnFrom(job);
  // A scope hides jobs and hosts from the report, but not from the words of its findings.
  for (const auto& source : inputs.sources) {
    const Process& process = source->process();
    redactor.Learn(kHost, process.host);
    for (const std::string& id : {process.job_id, process.slurm.job, process.slurm.cluster}) {
      redactor.Learn(kJob, id);
    }
    for (const auto& [name, value] : process.settings) redactor.Learn(kSetting, value);
  }
  for (const auto& [host, kind, name] : inputs.placements) {
    redactor.Learn(kHost, host);
    redactor.Learn(kPlace, name);
  }
  for (const std::string& path : request.paths) redactor.Learn(kPath, path);
  for (const ReportedProblem& problem : analyzed.problems) redactor.Learn(kPath, problem.file);
  return redactor;
}

}  // namespace

void ExportBundle(const BundleRequest& request) {
  const StagedFile file(request.output);
  const AnalyzedInputs analyzed = AnalyzePaths(request.paths, request.options);
  const auto [job, finding] = ChooseFinding(analyzed.jobs, request.finding_id);
  Inputs inputs = OpenInputs(request.paths, request.options);
  std::optional<Redactor> redaction;
  if (request.redact) redaction = RedactorFor(request, analyzed, inputs);
  Redactor* redactor = redaction ? &*redaction : nullptr;
  const Bundle bundle = BundleOf(*job, *finding, inputs, redactor);
  try {
    WriteTarGz(file.path(), BundleFiles(bundle, redactor));
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(fmt::format("{}: cannot write: {}", request.output, error.what()));
  }
  file.Commit();

  std::string message = fmt::format("laggard: wrote finding {} to {}", finding->id, request.output);
  std::vector<std::string> named = bundle.hosts;
  named.push_back(bundle.peer);
  for (const std::string& host : named) {
    if (redactor == nullptr || host.empty()) continue;
    message += fmt::format("; {} is {}", redactor->Alias(Redactor::Kind::kHost, host), host);
  }
  std::cerr << Printable(message) << '\n';
}

}  // namespace laggard
