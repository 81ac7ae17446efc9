#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

namespace laggard {

// The content of a plain or gzipped file, read from a remembered position. No descriptor is held
// between calls, so thousands of these may exist at once; a gzipped file keeps about 40 KB while
// it is being read. A plain file that grows gives more after it has given its end.
//
// A pipe can be read only once, so the first InputFile on it copies it to a nameless temporary
// file, which later ones of the same path share.
//
// Every failure is an InputError. Damaged gzip data gives what comes before the damage first.
class InputFile {
 public:
  explicit InputFile(std::string path);
  ~InputFile();
  InputFile(InputFile&&) noexcept;
  InputFile& operator=(InputFile&&) noexcept;

  const std::string& path() const { return path_; }
  bool gzipped() const { return gzipped_; }
  uint64_t position() const { return position_; }  // in the content, after decompression

  // Reads up to `size` bytes and returns how many; 0 only at the end.
  size_t Read(char* buffer, size_t size);
  // Adds up to `size` bytes to `text` and returns how many; 0 only at the end.
  size_t Append(std::string& text, size_t size);
  // Everything from the position on, or the first `most_bytes` of it.
  std::string ReadRest(size_t most_bytes = SIZE_MAX);
  // In a gzipped file this costs as much as reading, from the start if it goes backwards.
  void Seek(uint64_t position);

 private:
  class Inflater;

  std::string path_;
  std::string stored_path_;  // differs from `path_` for a pipe
  bool gzipped_ = false;
  uint64_t position_ = 0;
  std::unique_ptr<Inflater> inflater_;
};

}  // namespace laggard
