#include "support/files.h"

#include <cstdlib>
#include <fstream>
#include <sstream>
#include <stdexcept>

namespace laggard::test {

namespace fs = std::filesystem;

TempDir::TempDir() {
  std::string pattern = fs::temp_directory_path() / "laggard-test-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) throw std::runtime_error("cannot create " + pattern);
  path_ = pattern;
}

TempDir::~TempDir() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

fs::path TempDir::Write(const std::string& name, std::string_view content) const {
  fs::path file = path_ / name;
  fs::create_directories(file.parent_path());
  std::ofstream(file, std::ios::binary) << content;
  return file;
}

std::string ReadFile(const fs::path& path) {
  std::ostringstream content;
  content << std::ifstream(path, std::ios::binary).rdbuf();
  return content.str();
}

fs::path SourcePath(const std::string& relative) { return fs::path(LAGGARD_SOURCE_DIR) / relative; }
fs::path BuiltPath(const std::string& relative) { return fs::path(LAGGARD_BINARY_DIR) / relative; }
fs::path SharedPath(const std::string& relative) {
  return fs::path(LAGGARD_SOURCE_DIR).parent_path() / "shared" / relative;
}

}  // namespace laggard::test
