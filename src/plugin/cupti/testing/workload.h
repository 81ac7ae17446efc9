#pragma once

// GPU work in the shape of a training job's, through whichever libcuda.so.1 the loader finds. Each
// kernel spins for the time that it is given. A call that fails ends the process with a message.

#include <cstdint>

#pragma GCC visibility push(default)
extern "C" {

// Returns null, or why there is no GPU to use.
const char* StartGpu();
void EndGpu();
void Synchronize();

// Through c10d::ProcessGroupNCCL and ncclReduceScatter.
void ReduceScatter(int64_t duration_ns);
// These two launch the same kernel, from the same depth of the stack.
void Forward(int64_t duration_ns);
void Backward(int64_t duration_ns);
// A copy to the GPU and a fill.
void LoadBatch();
// The graph holds a Forward and a ReduceScatter. The first call captures it, with its duration.
void ReplayGraph(int64_t duration_ns);
}
#pragma GCC visibility pop
