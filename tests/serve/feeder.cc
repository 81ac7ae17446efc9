#include "serve/feeder.h"

#include <gtest/gtest.h>

#include "http/client.h"
#include "recording/sample_sources.h"
#include "support/files.h"

namespace laggard::test {

using recording::BlockType;
using recording::RecordingKind;

Feeder::Feeder(const std::filesystem::path& folder) {
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
    if (entry.path().extension() != recording::kFileSuffix) continue;
    const std::string bytes = ReadFile(entry.path());
    Recording& own = recordings_.emplace_back();
    BlockType type{};
    std::string content;
    std::string_view rest = std::string_view(bytes).substr(recording::kFileHeaderBytes);
    for (std::string_view from = rest; recording::TakeFrame(rest, type, content); from = rest) {
      own.frames.emplace_back(from.substr(0, from.size() - rest.size()));
      if (own.frames.size() > 1) continue;
      recording::Identity identity;
      Decode(content, identity);
      own.id = identity.recording_id;
      own.kind = type == BlockType::kIdentity       ? RecordingKind::kOperations
                 : type == BlockType::kNodeIdentity ? RecordingKind::kReadings
                                                    : RecordingKind::kProfiles;
      if (type == BlockType::kIdentity) job_ = {JobIdOf(identity.process), identity.process.slurm};
    }
  }
}

bool Feeder::Offer(const std::string& url, double share, bool acknowledged) {
  const auto end_of = [&](const Recording& own) -> uint64_t { return own.frames.size() * share; };
  recording::Shipment shipment{job_, "node"};
  for (const Recording& own : recordings_) {
    recording::Parcel parcel{own.id, own.kind, own.standing.received, own.standing.received};
    for (; parcel.to.offset < end_of(own); ++parcel.to.offset)
      parcel.frames += own.frames[parcel.to.offset];
    parcel.closed = share == 1;
    shipment.parcels.push_back(parcel);
  }
  http::Response response{0};
  try {
    response = http::Client(url).Send({.method = "POST",
                                       .path = std::string(recording::kIngestPath),
                                       .headers = {{"content-type", "application/octet-stream"}},
                                       .body = Encode(shipment)});
  } catch (const http::Unreachable&) {
    response.status = 0;
  }
  last_status_ = response.status;
  if (response.status != 200) return false;
  recording::Receipt receipt;
  Decode(response.body, receipt);
  bool has_all = true;
  for (size_t i = 0; i < recordings_.size(); ++i) {
    Recording& own = recordings_[i];
    const recording::Standing& now = receipt.standings.at(i);
    EXPECT_GE(now.durable.offset, own.standing.durable.offset) << "acknowledged, and then lost";
    own.standing = now;
    has_all &= (acknowledged ? now.durable : now.received).offset >= end_of(own) &&
               (share < 1 || !acknowledged || now.closed);
  }
  return has_all;
}

}  // namespace laggard::test
