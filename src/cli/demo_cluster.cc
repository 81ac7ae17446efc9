#include "cli/demo_cluster.h"

#include "agent/agent.h"
#include "base/unix_clock.h"
#include "launch/say.h"

namespace laggard {

DemoFeed::DemoFeed(const std::filesystem::path& folder, const std::string& url) {
  const std::filesystem::path spool = CanonicalFolder(folder / "running");
  std::vector<ShippedRank> ranks;
  for (const sim::ClusterJobSpec& spec : sim::DemoCluster()) {
    if (spec.ends) {
      const std::filesystem::path own = folder / spec.identity.id;
      sim::ClusterJob(spec, own, UnixNowNs()).PlayUntil(UnixNowNs());
      SendFolder(own, {url}, {}, spec.identity);
      continue;
    }
    const sim::ClusterJob& job = running_.emplace_back(spec, spool / spec.identity.id, UnixNowNs());
    for (const Process& process : job.processes())
      ranks.push_back({{.process = process, .folder = job.folder()}, job.identity()});
  }
  Play();
  shipper_.emplace(ShipperSettings{.servers = {url}, .spools = {spool}, .say = Say});
  shipper_->SetRanks(std::move(ranks));
  shipper_->Drain(std::chrono::seconds(5));
}

void DemoFeed::Play() {
  for (sim::ClusterJob& job : running_) job.PlayUntil(UnixNowNs());
}

}  // namespace laggard
