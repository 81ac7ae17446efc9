// The only file that includes CLI11, which is slow to compile.
#include <CLI/CLI.hpp>
#include <array>
#include <exception>
#include <iostream>
#include <utility>

#include "base/text.h"
#include "cli/command.h"

namespace laggard {
namespace {

class Cli11Flags : public Flags {
 public:
  explicit Cli11Flags(CLI::App& command) : command_(command) {}

  void Switch(const std::string& name, bool& value, const std::string& help) override {
    command_.add_flag(name, value, help);
  }
  void Option(const std::string& name, std::string& value, const std::string& help) override {
    command_.add_option(name, value, help)->capture_default_str();
  }
  void Option(const std::string& name, int64_t& value, const std::string& help) override {
    command_.add_option(name, value, help)->capture_default_str();
  }
  void Option(const std::string& name, double& value, const std::string& help) override {
    command_.add_option(name, value, help)->capture_default_str();
  }
  void Option(const std::string& name, std::vector<std::string>& values,
              const std::string& help) override {
    AddList(name, values, help);
  }
  void Choice(const std::string& name, std::string& value, const std::vector<std::string>& choices,
              const std::string& help) override {
    command_.add_option(name, value, help)->check(CLI::IsMember(choices))->capture_default_str();
  }
  void Remainder(const std::string& name, std::vector<std::string>& words,
                 const std::string& help) override {
    AddList(name, words, help);
    command_.positionals_at_end();
  }

 private:
  // CLI11 splits "[a,b]" into two values where extra arguments are allowed. Host lists, paths and
  // other programs' arguments must arrive whole, so they are not.
  void AddList(const std::string& name, std::vector<std::string>& values, const std::string& help) {
    CLI::Option* option = command_.add_option(name, values, help)->allow_extra_args(false);
    option->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
    if (option->get_positional())
      option->required()->expected(CLI::detail::expected_max_vector_size);
  }

  CLI::App& command_;
};

struct Command {
  const char* name;
  const char* summary;
  Action (*declare)(Flags&);
};

constexpr std::array kCommands = {
    Command{"run", "Record a training job and print its report when it ends", DeclareRun},
    Command{"analyze", "Report on recordings, logs, traces and dumps", DeclareAnalyze},
    Command{"export", "Write the aligned timeline or the operations", DeclareExport},
    Command{"demo", "Run a simulated job through the real plugin", DeclareDemo},
};

int Main(int argc, char** argv) {
  CLI::App app("Laggard says which GPU holds a training job back, and what that costs.", "laggard");
  app.set_version_flag("--version", "laggard " LAGGARD_VERSION);
  app.require_subcommand(1);
  std::vector<std::pair<CLI::App*, Action>> actions;
  for (const Command& command : kCommands) {
    CLI::App* parser = app.add_subcommand(command.name, command.summary);
    Cli11Flags flags(*parser);
    actions.emplace_back(parser, command.declare(flags));
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kExitUnusableInput;
  }
  for (const auto& [parser, action] : actions) {
    if (parser->parsed()) return action();
  }
  return kExitUnusableInput;
}

}  // namespace
}  // namespace laggard

int main(int argc, char** argv) try {
  return laggard::Main(argc, argv);
} catch (const std::exception& error) {
  std::cerr << "laggard: " << laggard::Printable(error.what()) << '\n';
  return laggard::kExitUnusableInput;
}
