#include "config/rules.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "config/control_file.h"
#include "config/spool.h"
#include "config/token.h"
#include "support/files.h"

namespace laggard {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;
using testing::ThrowsMessage;

RuleSettings Decide(const std::string& rules) {
  return SettingsFor(ParseRules(rules), {.job = {.id = "48211.2",
                                                 .slurm = {"prod", "48211", "2"},
                                                 .array_id = "48200_11",
                                                 .name = "big run",
                                                 .user = "ana",
                                                 .partition = "gpu"},
                                         .uid = "1001",
                                         .hosts = {"node07", "node08"},
                                         .command = "python /src/train.py --lr=3"});
}

TEST(Rules, EachConditionSelectsItsJobsAndNoOthers) {
  for (const std::string met :
       {"", "job=48211", "job=7,48211.2", "job=48200", "job=48200_11", "user=bo,ana", "user=1001",
        "partition=gpu", "hosts=node[01-07]", "name=\"big *\"", "command=*train.py*",
        "command=\"* --lr=3\"", "user=ana partition=gpu"}) {
    EXPECT_EQ(Decide(met + " record=on").record, true) << met;
  }
  for (const std::string unmet :
       {"job=4821", "job=48211.1", "job=48200_1", "user=an", "partition=gpu2", "hosts=node[1-9]",
        "name=big", "command=train.py", "user=ana partition=cpu"}) {
    EXPECT_EQ(Decide(unmet + " record=on"), RuleSettings()) << unmet;
  }
}

TEST(Rules, TheLastRuleWithASettingGivesIt) {
  EXPECT_EQ(Decide("\xEF\xBB\xBF# all\r\nrecord=on stacks=off\r\n\n"
                   "user=ana\tcuda=kernels stacks=on # hers\nuser=bo record=off"),
            (RuleSettings{true, true, "kernels"}));
  EXPECT_EQ(Decide("record=on # all\rpartition=gpu record=off").record, false);
}

TEST(Rules, AnErrorNamesTheLineAndTheCause) {
  for (const auto& [line, cause] : std::vector<std::pair<std::string, std::string>>{
           {"usr=ana record=on", "'usr' is none of job,"},
           {"user=ana", "it sets none of"},
           {"user= record=on", "'user=' is not of the form"},
           {"user=ana, record=on", "user has an empty item"},
           {"record=yes", "record is on or off, not 'yes'"},
           {"cuda=on", "cuda is off, kernels or instructions"},
           {"job=1 job=2 record=on", "job is given twice"},
           {"hosts=n[3-1] record=on", "hosts is no host list"},
           {"name=\"a record=on", "a \" is not closed"},
           {"name=\x1b[2J record=on", "it holds a control character"},
           {"\xc2\x9b=1",
            "'?"
            "?' is none of"},
           {std::string(kMostRulesBytes, ' '), "the rules are longer"}}) {
    EXPECT_THAT([&] { ParseRules("record=on\r\n\n" + line); },
                ThrowsMessage<RulesError>(StartsWith("line 3: " + cause)));
  }
}

TEST(ControlFile, GivesTheRulesOfAMoment) {
  const test::TempDir folder;
  const Control control{"/a spool", {{100, "first\n"}, {200, ""}, {300, "third"}}};
  WriteControl(folder.path(), control);
  EXPECT_EQ(ReadControl(folder.path()), control);
  EXPECT_EQ(control.RulesAt(0), "first\n");
  EXPECT_EQ(control.RulesAt(199), "first\n");
  EXPECT_EQ(control.RulesAt(200), "");
  EXPECT_EQ(control.RulesAt(301), "third");
}

TEST(ControlFile, IsTrustedOnlyIfNoOtherUserCouldHaveWrittenIt) {
  const test::TempDir folder;
  const std::string path = ControlPath(folder.path());
  const auto is_read_after = [&](const std::function<int()>& change) {
    WriteControl(folder.path(), {"/spool", {{1, "record=on"}}});
    EXPECT_EQ(change(), 0);
    return ReadControl(folder.path()).has_value();
  };
  const std::string moved = path + ".moved";
  EXPECT_TRUE(is_read_after([] { return 0; }));
  EXPECT_FALSE(is_read_after([&] { return chmod(path.c_str(), 0664); }));
  EXPECT_FALSE(is_read_after([&] { return truncate(path.c_str(), 30); }));
  EXPECT_FALSE(is_read_after([&] { return unlink(path.c_str()) + mkfifo(path.c_str(), 0600); }));
  EXPECT_FALSE(is_read_after(
      [&] { return rename(path.c_str(), moved.c_str()) + symlink(moved.c_str(), path.c_str()); }));
  if (geteuid() == 0) {
    EXPECT_FALSE(is_read_after([&] { return chown(path.c_str(), 65534, 65534); }));
  }
}

TEST(UserSpool, GivesEachJobAFolderInsideAndKeepsItsLabels) {
  const test::TempDir folder;
  const UserSpool spool(folder.path());
  const fs::path job =
      spool.Admit({.id = "7.0", .array_id = "5_2", .name = "a/b", .partition = "p"});
  EXPECT_EQ(job, spool.jobs() + "/7.0");
  EXPECT_EQ(spool.LabelsOf("7.0"),
            (JobIdentity{.array_id = "5_2", .name = "a/b", .partition = "p"}));
  EXPECT_EQ(fs::status(spool.folder()).permissions(), fs::perms::owner_all);
  for (const std::string& id : {std::string(".."), std::string("../x"), std::string(500, 'x')}) {
    EXPECT_EQ(fs::path(spool.Admit({.id = id})).lexically_normal().parent_path(), spool.jobs());
  }
  EXPECT_NE(spool.Admit({.id = "a/b"}), spool.Admit({.id = "a b"}));
}

TEST(Token, ComesFromTheFileFirstAndIsInNoMessage) {
  const test::TempDir folder;
  EXPECT_EQ(ReadToken({}), "");
  EXPECT_EQ(ReadToken({.token = "plain"}), "plain");
  EXPECT_EQ(ReadToken({.token = "plain", .token_file = folder.Write("t", " filed\r\n")}), "filed");
  for (const std::string& text :
       {std::string("\n"), std::string("secret\nsecret"), "secret" + std::string(5000, 'x')}) {
    const std::string path = folder.Write("t", text);
    EXPECT_THAT([&] { ReadToken({.token_file = path}); },
                ThrowsMessage<InputError>(AllOf(StartsWith(path), Not(HasSubstr("secret")))));
  }
}

}  // namespace
}  // namespace laggard
