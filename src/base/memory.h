#pragma once

namespace laggard {

// Has the allocator keep freed memory for reuse. Each window of an analysis frees hundreds of
// megabytes and asks for them again, and the page faults would take a quarter of the time.
void KeepFreedMemory();

}  // namespace laggard
