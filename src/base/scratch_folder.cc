#include "base/scratch_folder.h"

#include <cerrno>
#include <cstdlib>
#include <system_error>

namespace laggard {

ScratchFolder::ScratchFolder(const std::string& name_prefix) {
  const std::filesystem::path parent = std::filesystem::temp_directory_path();
  std::string name = parent / (name_prefix + "-XXXXXX");
  if (mkdtemp(name.data()) == nullptr) {
    throw std::system_error(errno, std::generic_category(),
                            "cannot make a folder in " + parent.string());
  }
  path_ = name;
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace laggard
