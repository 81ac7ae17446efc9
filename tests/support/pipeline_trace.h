#pragma once

#include <functional>
#include <string>

namespace laggard::test {

// A modelled job in the form of a what-if trace. Each step runs all forward passes (1 s each) and
// then all backward passes (2 s each); nothing else takes any time. Rank = stage * replicas +
// replica.
struct PipelineTrace {
  struct Pass {
    int step;
    int replica;
    int stage;
    int microbatch;
  };

  int replicas = 4;
  int stages = 2;
  int microbatches = 4;
  int steps = 20;
  // How many times its usual time a pass takes.
  std::function<double(const Pass&)> stretch = [](const Pass&) { return 1; };

  std::string Csv() const;
  std::string Meta() const;
};

}  // namespace laggard::test
