#pragma once

#include <sys/stat.h>

#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "model/fleet.h"
#include "recording/fields.h"
#include "recording/messages.h"

namespace laggard::recording {

// A folder's device and inode. In a container, one path can name another folder.
using FolderId = std::pair<uint64_t, uint64_t>;

inline std::optional<FolderId> IdentifyFolder(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return std::nullopt;
  return FolderId(status.st_dev, status.st_ino);
}

// What a rank's marker in the node folder tells the agent.
struct RankNote {
  FolderId folder;  // into which it has written
  Process process;
  JobIdentity labels;  // only its name, partition and array id
  bool stacks = true;  // may be sampled
  bool cuda = false;   // is being profiled
};

inline std::string Encode(const RankNote& note) {
  std::string content;
  PutVarint(content, note.folder.first);
  PutVarint(content, note.folder.second);
  PutField(content, 1, Encode(Identity{.process = note.process}));
  PutField(content, 2, note.labels.name);
  PutField(content, 3, note.labels.partition);
  PutField(content, 4, note.labels.array_id);
  if (!note.stacks) PutField(content, 5, "");
  if (note.cuda) PutField(content, 6, "");
  return content;
}

// Throws MalformedBlock.
inline void Decode(std::string_view content, RankNote& note) {
  Cursor cursor(content);
  note.folder.first = cursor.Varint();
  note.folder.second = cursor.Varint();
  uint64_t tag = 0;
  if (!cursor.NextField(tag, content)) throw MalformedBlock();
  Identity identity;
  Decode(content, identity);
  note.process = std::move(identity.process);
  while (cursor.NextField(tag, content)) {
    if (tag == 2) note.labels.name = content;
    if (tag == 3) note.labels.partition = content;
    if (tag == 4) note.labels.array_id = content;
    if (tag == 5) note.stacks = false;
    if (tag == 6) note.cuda = true;
  }
}

}  // namespace laggard::recording
