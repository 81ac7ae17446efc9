#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace laggard::api {

enum class Role : uint8_t { kIngest, kRead, kAdmin };
std::string_view Name(Role role);

struct Caller {
  Role role = Role::kAdmin;
  std::string user;       // if not empty, it sees only this user's jobs
  size_t token_line = 0;  // in the tokens file; 0 without a token
};

// Lines of "ROLE TOKEN" or "read TOKEN user=NAME". Only the tokens' hashes are kept.
class Tokens {
 public:
  // Throws InputError, which names the line and never repeats what it holds.
  explicit Tokens(const std::string& file);

  // Takes the same time however much of a token is right.
  std::optional<Caller> Find(std::string_view token) const;

 private:
  using Digest = std::array<unsigned char, 32>;
  struct Known {
    Digest digest;
    Caller caller;
  };

  static Digest DigestOf(std::string_view token);
  void AddLine(const std::string& line, size_t number);

  std::vector<Known> known_;
};

}  // namespace laggard::api
