#pragma once

#include "store/database.h"
#include "store/store.h"

// How a JobEntry, an Incident, a Piece, a GpuUse and a Setting lie in their tables.
namespace laggard::sql {

// Its table, with the columns in the order of its rows.
template <typename Record>
const Table& TableOf();

template <typename Record>
Row ToRow(Record record);

template <typename Record>
Record FromRow(Row row);

}  // namespace laggard::sql
