#pragma once

#include <string_view>

#include "import/data_tree.h"

namespace laggard {

// True if `head` begins as a pickle of protocol 2 to 5 does.
bool IsPickle(std::string_view head);

// Reads a pickle of plain data: None, bools, numbers, strings, bytes, lists, tuples and dicts.
// Nothing in it is ever run: an instruction that names or builds an object throws DataError, as
// does damage.
DataTree ParsePickle(std::string_view bytes);

}  // namespace laggard
