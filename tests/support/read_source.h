#pragma once

#include "model/block.h"

namespace laggard::test {

// All of a source's communicators, operations and notes as one block, with its last sign of life.
inline Block ReadToEnd(BlockSource& source, size_t operations_wanted = 50) {
  const auto append = [](auto& all, const auto& more) {
    all.insert(all.end(), more.begin(), more.end());
  };
  Block whole;
  for (Block block; source.Next(block, operations_wanted);) {
    append(whole.communicators, block.communicators);
    append(whole.operations, block.operations);
    append(whole.notes, block.notes);
    if (block.life) whole.life = block.life;
  }
  return whole;
}

}  // namespace laggard::test
