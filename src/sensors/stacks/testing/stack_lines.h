#pragma once

#include <string>
#include <vector>

#include "sensors/stacks/sampled_stack.h"

namespace laggard::stacks {

// "main;outer;inner off", for each stack.
inline std::vector<std::string> Lines(const std::vector<Profile>& profiles) {
  std::vector<std::string> lines;
  for (const Profile& profile : profiles) {
    for (const StackTime& stack : profile.stacks) {
      std::string& line = lines.emplace_back(stack.main_thread ? "main" : "other");
      for (size_t i = 1; i < stack.frames.size(); ++i)
        line += ";" + profile.frames[stack.frames[i]].name;
      line += stack.off_cpu ? " off" : " on";
    }
  }
  return lines;
}

inline std::vector<std::string> Lines(const std::vector<SampledStack>& stacks) {
  Profile profile;
  Fill(stacks, profile);
  return Lines({profile});
}

}  // namespace laggard::stacks
