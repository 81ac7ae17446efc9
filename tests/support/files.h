#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace laggard::test {

// A fresh folder that is removed with the object.
class TempDir {
 public:
  TempDir();
  ~TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;

  const std::filesystem::path& path() const { return path_; }
  // Writes `content` to `name`, making its folders, and returns the file's path.
  std::filesystem::path Write(const std::string& name, std::string_view content) const;

 private:
  std::filesystem::path path_;
};

std::string ReadFile(const std::filesystem::path& path);

std::filesystem::path SourcePath(const std::string& relative);
std::filesystem::path BuiltPath(const std::string& relative);
// Reference material in ../shared, which a checkout may lack.
std::filesystem::path SharedPath(const std::string& relative);

#define SKIP_WITHOUT_SHARED(relative)                                  \
  if (!std::filesystem::exists(::laggard::test::SharedPath(relative))) \
  GTEST_SKIP() << "../shared/" << (relative) << " is absent"

}  // namespace laggard::test
