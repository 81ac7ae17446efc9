#pragma once

namespace laggard::bench {

// Times how long a straggler goes unnamed, through the real plugin, agent and server. Returns the
// exit code.
int MeasureOnset(int runs);

}  // namespace laggard::bench
