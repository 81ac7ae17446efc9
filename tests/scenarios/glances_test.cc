// What the checks make of a few readings with no job: a wrong finding here drains a node.

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "recording/sample_writer.h"
#include "recording/writer.h"
#include "scenarios/scenario.h"

namespace laggard::test {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

// As `laggard check` looks, with `change` before each of the samples.
Verdict Glance(const std::function<void(FakeNode&, int sample)>& change) {
  const TempDir folder;
  FakeNode node;
  std::optional<NodeSensors> sensors;
  NodeWriter writer(folder.path(), "node07", RecordingWriter::kNoLimit);
  for (int sample = 0; sample < 4; ++sample) {
    change(node, sample);
    node.Advance(1);
    if (!sensors) sensors.emplace(node.sensor_options());
    EXPECT_FALSE(writer.Write(sensors->Sample(node.now_ns, {}, true)));
  }
  return Judged(folder.path());
}

void Unlink(FakeGpu& gpu) { gpu.nvlinks.fill({.up = false}); }

TEST(Glance, PassesAGpuThatWakesUp) {
  for (const int first_utilisation : {0, 60}) {
    const Verdict verdict = Glance([&](FakeNode& node, int sample) {
      FakeGpu& gpu = node.gpus[3];
      gpu.utilisation_percent = sample == 0 ? first_utilisation : 100;
      gpu.sm_clock_mhz = sample < 2 ? 345 : 1980;
      gpu.pcie_generation = sample < 2 ? 1 : 5;
    });
    EXPECT_THAT(verdict.Findings(), IsEmpty()) << verdict.text;
    EXPECT_EQ(verdict.Checks("found").empty(), first_utilisation == 0) << verdict.text;
  }
}

TEST(Glance, PassesUnrelatedJobsAtOtherClocks) {
  const Verdict verdict = Glance([](FakeNode& node, int) {
    for (FakeGpu& gpu : node.gpus) Throttle(gpu, kPowerCapReason, 1900);
    Throttle(node.gpus[0], kPowerCapReason, 1450);
    Throttle(node.gpus[1], 0, 1740);
  });
  EXPECT_THAT(verdict.Checks("found"), IsEmpty()) << verdict.text;
}

TEST(Glance, FailsALockedClockAndAnIdleGpusLowLimit) {
  const Verdict verdict = Glance([](FakeNode& node, int) {
    Throttle(node.gpus[1], 0, 1200);
    Throttle(node.gpus[2], kIdleReason, 345);
    node.gpus[2].power_limit_w = 350;
  });
  EXPECT_THAT(verdict.Findings(), ElementsAre("node/clock_locked", "node/power_cap"));
}

TEST(Glance, PassesCardsWhoseMakersChoseOtherLimits) {
  const Verdict verdict = Glance([](FakeNode& node, int) {
    Throttle(node.gpus[2], kPowerCapReason, 1800);
    node.gpus[2].power_limit_w = node.gpus[2].default_power_limit_w = 610;
  });
  EXPECT_THAT(verdict.Findings(), IsEmpty()) << verdict.text;
}

TEST(Glance, ShowsButPassesALoneGpuThatIsBelowItsOwnBest) {
  const Verdict verdict = Glance([](FakeNode& node, int) {
    node.gpus.resize(1);
    Throttle(node.gpus[0], kPowerCapReason, 1100);
    node.gpus[0].power_limit_w = 300;
    node.gpus[0].pcie_width = 8;
  });
  EXPECT_THAT(verdict.Findings(), IsEmpty());
  EXPECT_THAT(verdict.Checks("found"), ElementsAre("clocks on node07", "links on node07"));
}

TEST(Glance, PassesNvlinksThatMigOrAVirtualMachineTurnsOff) {
  const auto partition = [](FakeNode& node, int) {
    node.gpus[4].mig = true;
    Unlink(node.gpus[4]);
  };
  EXPECT_THAT(Glance(partition).Checks("found"), IsEmpty());
  const auto lend_two = [](FakeNode& node, int) {
    node.gpus.resize(2);
    for (FakeGpu& gpu : node.gpus) {
      gpu.model = "NVIDIA A100-SXM4-80GB";
      Unlink(gpu);
    }
  };
  EXPECT_THAT(Glance(lend_two).Findings(), IsEmpty());
}

TEST(Glance, FailsAnH200WithNoNvlinks) {
  const Verdict verdict = Glance([](FakeNode& node, int) {
    for (FakeGpu& gpu : node.gpus) gpu.model = "NVIDIA H200";
    Unlink(node.gpus[4]);
  });
  EXPECT_THAT(verdict.Findings(), ElementsAre("node/nvlink"));
}

TEST(Glance, DoesNotCallHiddenProcessesClean) {
  const Verdict verdict = Glance([](FakeNode& node, int) { node.nvml_pid_offset = 70'000; });
  EXPECT_THAT(verdict.Checks("unreadable"), Contains("affinity on node07"));
}

// Of GPUs whose queries took these times.
Verdict AfterQueries(const std::vector<int64_t>& seconds) {
  const TempDir folder;
  NodeSample sample{.host_ns = 1'800'000'000 * kSecondNs};
  SampleBuilder out(sample);
  for (int gpu = 0; gpu < std::ssize(seconds); ++gpu) {
    out.Add(out.IndexOf({.kind = DeviceKind::kGpu, .gpu = {.index = gpu}}), Metric::kQueryNs,
            seconds[gpu] * kSecondNs);
  }
  EXPECT_FALSE(NodeWriter(folder.path(), "node07", RecordingWriter::kNoLimit).Write(sample));
  return Judged(folder.path());
}

TEST(Glance, BlamesAPauseOfTheWholeDriverOnlyIfItIsLong) {
  EXPECT_THAT(AfterQueries({15, 15}).Findings(), IsEmpty());
  EXPECT_THAT(AfterQueries({15, 0}).Findings(), ElementsAre("node/unknown"));
  EXPECT_THAT(AfterQueries({90, 90}).Findings(), ElementsAre("node/unknown"));
}

std::string Ibstat(const std::vector<int>& rates_gbps) {
  std::string text;
  for (size_t i = 0; i < rates_gbps.size(); ++i) {
    text += fmt::format(
        "CA 'mlx5_{}'\n\tCA type: MT4129\n\tNumber of ports: 1\n\tPort 1:\n\t\tState: Active\n"
        "\t\tPhysical state: LinkUp\n\t\tRate: {}\n\t\tLink layer: InfiniBand\n",
        i, rates_gbps[i]);
  }
  return text;
}

TEST(PastedFiles, OfNamelessHostsThatAreBuiltAlikeAreCompared) {
  const TempDir folder;
  folder.Write("a.txt", Ibstat({400, 400, 400}));
  folder.Write("b.txt", Ibstat({400, 100, 400}));
  folder.Write("other-build.txt", Ibstat({200, 200}));
  const Verdict verdict = Judged(folder.path());
  ASSERT_THAT(verdict.Findings(), ElementsAre("node/nic"));
  EXPECT_THAT(verdict.First().dump(), HasSubstr("b.txt"));

  const Verdict alone = Judged(folder.path() / "b.txt");
  EXPECT_THAT(alone.Findings(), IsEmpty());
  EXPECT_THAT(alone.text, HasSubstr("100 Gb/s against 400 on the host's other such ports"));
}

TEST(PastedFiles, WithNoTemperatureDoNotTellHeatFromPower) {
  const TempDir folder;
  folder.Write("dcgm.txt", "DCGM_FI_DEV_CLOCKS_EVENT_REASONS{gpu=\"0\"} 8\n");
  EXPECT_THAT(Judged(folder.path()).Findings(), ElementsAre("node/unknown"));
}

TEST(PastedFiles, WithClocksButNoSignOfLoadAreNotClean) {
  const TempDir folder;
  const std::string clocks =
      "DCGM_FI_DEV_SM_CLOCK{gpu=\"0\"} 1980\nDCGM_FI_DEV_SM_CLOCK{gpu=\"1\"} 1100\n";
  folder.Write("dcgm.txt", clocks);
  EXPECT_EQ(Judged(folder.path()).job["checks"][0]["status"], "unreadable");

  const std::string idle = "DCGM_FI_DEV_GPU_UTIL{gpu=\"0\"} 0\nDCGM_FI_DEV_GPU_UTIL{gpu=\"1\"} 0\n";
  const Verdict verdict = Play({.files = {{"dcgm.txt", clocks + idle}}, .agents = false});
  EXPECT_THAT(verdict.text, HasSubstr("clocks unreadable (the GPUs were read while idle"));
}

}  // namespace
}  // namespace laggard::test
