#include "import/node_files.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "base/error.h"
#include "import/placement.h"
#include "model/reading_names.h"
#include "support/files.h"
#include "support/profiler_samples.h"

namespace laggard::test {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ContainsRegex;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsSupersetOf;
using testing::Not;
using Facts = std::vector<std::string>;

// A line for each thing that the snapshots say: "node07/GPU 0: sm_clock_mhz 1410".
Facts FactsOf(const std::vector<NodeSnapshot>& snapshots) {
  Facts facts;
  for (const NodeSnapshot& snapshot : snapshots) {
    const NodeSample& sample = snapshot.sample;
    const std::string host = snapshot.node.host.empty() ? "" : snapshot.node.host + "/";
    const auto add = [&](uint32_t device, std::string_view name, const auto& value) {
      facts.push_back(
          fmt::format("{}{}: {} {}", host, Describe(sample.devices.at(device)), name, value));
    };
    for (const Reading& reading : sample.readings) {
      add(reading.device, Name(reading.metric), reading.value);
    }
    for (const Label& label : sample.labels) add(label.device, Name(label.property), label.text);
    for (const Unreadable& gap : sample.unreadable) add(gap.device, "unreadable", Name(gap.check));
    for (const NodeEvent& event : sample.events) {
      add(event.device, Name(event.kind),
          fmt::format("{} x{}{}", event.code, event.count, event.fatal ? " fatal" : ""));
    }
    if (sample.sees_xids) facts.push_back(host + "sees Xids");
  }
  return facts;
}

std::vector<NodeSnapshot> Snapshots(const std::string& text) {
  EXPECT_TRUE(IsNodeFile(text)) << text;
  return ReadNodeFile(TempDir().Write("pasted", text));
}

Facts Read(const std::string& text) { return FactsOf(Snapshots(text)); }

auto Has(const Facts& facts) { return IsSupersetOf(facts); }
auto Lacks(const std::string& part) { return Not(Contains(HasSubstr(part))); }

std::string Replaced(std::string text, const std::string& from, const std::string& to) {
  for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
  return text;
}

const std::string kQuery = R"(==============NVSMI LOG==============
Driver Version : 550.1
Attached GPUs : 1
GPU 00000000:3B:00.0
    Product Name : NVIDIA H100
    Serial Number : 1234
    GPU UUID : GPU-ab12
    Minor Number : 0
    GPU Recovery Action : Drain and Reset
    PCI
            Link Width
                Max : 16x
                Current : 8x
    Fan Speed : N/A
    Clocks Event Reasons
        SW Power Cap : Active
        HW Slowdown : Active
            HW Power Brake Slowdown : Not Active
    Clocks Event Reasons Counters
        SW Thermal Slowdown : 7 us
    ECC Errors
        Volatile
            SRAM Correctable : 2
            DRAM Correctable : 5000000000
        Aggregate
            DRAM Correctable : 9
    Temperature
        GPU Current Temp : 61 C
        Memory Current Temp : N/A
    GPU Power Readings
        Average Power Draw : N/A
        Instantaneous Power Draw : 312.50 W
    Module Power Readings
        Instantaneous Power Draw : 900.00 W
    Clocks
        SM : 1410 MHz
        Video : 900 MHz
    Max Clocks
        SM : 1980 MHz
    Fabric
        State : In Progress
    Processes : None
)";

const std::string kIbstat = R"(CA 'mlx5_3'
	Firmware version: 28.1
	Port 1:
		State: Down
		Physical state: Polling
		Rate: 2.5
		Link layer: InfiniBand
)";

TEST(NvidiaSmiQuery, GivesEachFieldInItsUnit) {
  EXPECT_THAT(
      Read(kQuery),
      ElementsAre("GPU 0: sm_clock_mhz 1410", "GPU 0: max_sm_clock_mhz 1980",
                  "GPU 0: clock_reasons 12", "GPU 0: temperature_c 61", "GPU 0: power_mw 312500",
                  "GPU 0: software_thermal_ns 7000", "GPU 0: corrected_errors 5000000002",
                  "GPU 0: recovery_action 4", "GPU 0: fabric_failed 1", "GPU 0: pcie_width 8",
                  "GPU 0: max_pcie_width 16", "the host: driver_version 550.1",
                  "GPU 0: model NVIDIA H100", "GPU 0: serial 1234"));
  EXPECT_EQ(Snapshots(kQuery)[0].sample.devices.at(1).gpu, (Gpu{0, "GPU-ab12", "0000:3b:00.0"}));
}

TEST(NvidiaSmiQuery, ReadsTheNamesOfOldDriversAsTextAndXml) {
  const Facts expected = {"GPU 0: clock_reasons 64", "GPU 0: power_limit_mw 250000",
                          "GPU 0: uncorrected_errors 3", "GPU 0: remap_pending 1"};
  EXPECT_EQ(Read("==NVSMI LOG==\nAttached GPUs : 1\nGPU 0000:04:00.0\nClocks Throttle Reasons\n"
                 "HW Thermal Slowdown : Active\nVolatile\nDouble Bit\nTotal : 3\nAggregate\n"
                 "Double Bit\nTotal : 8\nRetired Pages\nPending : Yes\nPower Readings\n"
                 "Power Limit : 300.00 W\nEnforced Power Limit : 250.00 W\n"),
            expected);
  const std::string xml =
      "<?xml version=\"1.0\" ?><nvidia_smi_log><attached_gpus>1</attached_gpus>"
      "<gpu "
      "id=\"0000:04:00.0\"><clocks_throttle_reasons><clocks_throttle_reason_hw_thermal_slowdown>"
      "Active</clocks_throttle_reason_hw_thermal_slowdown></clocks_throttle_reasons><volatile>"
      "<double_bit><total>3</total></double_bit></volatile><pending_retirement>Yes"
      "</pending_retirement><power_readings><enforced_power_limit>250.00 W</enforced_power_limit>"
      "</power_readings><process_name>a & b</process_name></gpu></nvidia_smi_log>";
  EXPECT_EQ(Read(xml), expected);
  EXPECT_EQ(Read(Replaced(xml, "><", ">\n\t<")), expected);
}

TEST(NvidiaSmiQuery, ErrorsAndMissingPartsAreUnreadable) {
  EXPECT_THAT(Read(Replaced(kQuery, "1410 MHz", "Unknown Error")),
              AllOf(Contains("GPU 0: unreadable clocks"), Lacks(": sm_clock"), Lacks("links")));
  EXPECT_THAT(Read(kQuery.substr(0, kQuery.find("10 MHz"))),
              AllOf(Contains("GPU 0: unreadable clocks"), Lacks(": sm_clock"), Lacks("health")));
  // As with `-i 5`, where the place in the output is not the index.
  EXPECT_THAT(Read(Replaced(kQuery, "GPUs : 1", "GPUs : 8")),
              Has({"the host: unreadable gpu_health", "GPU 0000:3b:00.0: sm_clock_mhz 1410"}));
  EXPECT_THAT(Read("Unable to determine the device handle for GPU0000:9B:00.0: GPU is lost.\n"),
              Has({"GPU 0000:9b:00.0: gpu_lost 0 x1 fatal", "the host: unreadable clocks"}));
}

TEST(NvidiaSmiTopology, GivesWhatIsNearEachGpu) {
  const std::string matrix =
      "\t\x1b[4mGPU0\tGPU1\tNIC0\tNIC1\tNIC2\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID\x1b[0m\n"
      "GPU0\t X \tNV4\tPXB\tSYS\tPXB\t0-7,16-23\t0\t\tN/A\n"
      "GPU1\tNV4\t X \tSYS\tNODE\tSYS\t8-15\tN/A\t\tN/A\n"
      "NIC0\tPXB\tSYS\t X \tSYS\tPIX\n";
  const std::string legend = "NIC Legend:\n  NIC0: mlx5_0\n  NIC1: mlx5_4\n  NIC2: mlx5_9\n";
  EXPECT_THAT(Read(matrix + legend),
              ElementsAre("GPU 0: nvlink_peers 1", "GPU 0: numa_node 0", "GPU 1: nvlink_peers 1",
                          "GPU 0: near_ports mlx5_0:1,mlx5_9:1", "GPU 0: near_cpus 0-7,16-23",
                          "GPU 1: near_ports mlx5_4:1", "GPU 1: near_cpus 8-15"));
  EXPECT_EQ(Read(Replaced(matrix + legend, "\t", "   ")), Read(matrix + legend));
  EXPECT_THAT(Read(matrix), Lacks("near_ports"));
  EXPECT_THAT(Read(matrix.substr(0, matrix.find("\tNODE"))),
              Contains("the host: unreadable links"));
}

TEST(NvidiaSmiNvlink, GivesStatesAndCounters) {
  const std::string gpu = "GPU 2: NVIDIA H100 (UUID: GPU-ab12)\n";
  const std::string errors = gpu +
                             "Link 0: Replay Errors: 7\nLink 0: CRC Flit Errors: 2\n"
                             "Link 0: CRC Data Errors: 3\nLink 1: Total link recovery events: 505\n"
                             "Link 1: Link recovery successful events: 505\n"
                             "Link 1: FEC Errors - 0: 99999\n";
  EXPECT_THAT(
      Read(gpu + "\t Link 0: 26.562 GB/s\n\t Link 1: <inactive>\n" + errors),
      ElementsAre("NVLink 0 of GPU 2: link_up 1", "NVLink 0 of GPU 2: link_rate_mbps 212496",
                  "NVLink 0 of GPU 2: link_errors 5", "NVLink 0 of GPU 2: retransmissions 7",
                  "NVLink 1 of GPU 2: link_up 0", "NVLink 1 of GPU 2: link_recoveries 505",
                  "GPU 2: model NVIDIA H100"));
  EXPECT_THAT(Read(errors + errors), Contains("NVLink 0 of GPU 2: link_errors 5").Times(2));
  EXPECT_THAT(Read(gpu + "Link 3: Unknown Error\n"), Contains("GPU 2: unreadable links"));
}

TEST(DcgmMetrics, SortsValuesByHostAndGpu) {
  const auto line = [](std::string_view name, std::string_view labels, std::string_view value) {
    return fmt::format("DCGM_FI_DEV_{}{{gpu=\"1\",UUID=\"GPU-ab\",{}}} {}\n", name, labels, value);
  };
  const std::string a = R"(pod="x\",} y",Hostname="a")";
  const std::string b = R"(hostname="b")";
  const std::vector<NodeSnapshot> snapshots = Snapshots(
      "# HELP DCGM_FI_DEV_POWER_USAGE Power draw (in W).\n" + line("POWER_USAGE", a, "61.25") +
      line("ECC_DBE_VOL_TOTAL", a + ",GPU_I_ID=\"1\"", "2") +
      line("ECC_DBE_VOL_TOTAL", a + ",GPU_I_ID=\"2\"", "2") + line("XID_ERRORS", a, "79") +
      line("BOARD_POWER_WATTS", b, "7e+02 1700000000000") + line("GPU_TEMP", b, "2147483634") +
      line("POWER_VIOLATION", b, "9.223372036854776e+18") + line("SM_CLOCK", b, "NaN") +
      line("ENFORCED_POWER_LIMIT", b, "140737488355330") + line("FABRIC_MANAGER_STATUS", b, "4") +
      line("PCIE_LINK_WIDTH", b, "ERROR - FAILED") + "DCGM_FI_DEV_GPU_UTIL{gpu=\"1\",UU");
  EXPECT_THAT(FactsOf(snapshots),
              ElementsAre("a/GPU 1: power_mw 61250", "a/GPU 1: uncorrected_errors 2",
                          "a/GPU 1: xid 79 x1", "a/sees Xids", "b/GPU 1: power_mw 700000",
                          "b/GPU 1: fabric_failed 1", "b/GPU 1: unreadable links"));
  EXPECT_THAT(snapshots[0].notes, ElementsAre(HasSubstr("pasted: skipped 1 damaged line")));
}

TEST(KernelLog, IsReadInEachFormat) {
  const std::string xid = "NVRM: Xid (PCI:0000:9b:00 GPU-I:05): 94, pid=7, name=train, Ch 8\n";
  for (const auto& [prefix, host] : std::vector<std::pair<std::string, std::string>>{
           {"", ""},
           {"[ 1843.308145] ", ""},
           {"<4>[    3.000001] ", ""},
           {"kern  :warn  : [Sun Feb  2 16:24:18 2025] ", ""},
           {"[Feb 2 16:24] ", ""},
           {"[  +0.000012] ", ""},
           {"4,3964,206764307,-;", ""},
           {"2024-11-15T05:39:15,491363+00:00 ", ""},
           {"Aug  7 06:18:01 node07 kernel: [ 12.000000] ", "node07/"},
           {"2024-11-15T05:39:15.49+0100 node07 kernel: ", "node07/"},
           {"Sat 2024-08-17 06:18:01 UTC node07 kernel: ", "node07/"},
           {"[   12.345678] node07 kernel: ", "node07/"},
           {"Error: ", ""},
           {"node07: [ 1843.308145] ", "node07/"}}) {
    const std::string line = prefix + xid;
    EXPECT_THAT(Read(line + line),
                ElementsAre(host + "GPU 0000:9b:00.0: xid 94 x2", host + "sees Xids"))
        << prefix;
  }
  const NodeEvent event = Snapshots("2024-11-15T05:00:00,000000+00:00 " + xid +
                                    "2024-11-15T06:39:15,250000+01:00 " + xid)[0]
                              .sample.events.at(0);
  EXPECT_EQ(event.time_ns, 1'731'649'155'250'000'000);
  EXPECT_EQ(event.text + "\n", xid);
  EXPECT_EQ(Snapshots("[Sun Feb  2 16:24:18 2025] " + xid)[0].sample.events.at(0).time_ns,
            std::nullopt);
}

TEST(KernelLog, CountsEachKindOfEvent) {
  std::string log;
  for (const char* message :
       {"a kernel: nvidia-nvswitch1: SXid (PCI:0000:06:00.0): 20034, Fatal, Link 48 LTSSM Fault Up",
        "a kernel: nvidia-nvswitch1: SXid (PCI:0000:06:00.0): 20034, Severity 1 Engine instance 60",
        "a kernel: mlx5_core 0000:0c:00.0 ib0: Link down",
        "a systemd-networkd[5]: ib0: Lost carrier",
        "a kernel: message repeated 3 times: [ mlx5_core 0000:0c:00.0 ib0: Link down]",
        "a systemd-networkd[5]: veth12: Lost carrier", "a kernel: ata1: SATA link down (SStatus 0)",
        "a kernel: Memory cgroup out of memory: Killed process 77 (python) total-vm:1kB",
        "a kernel: NVRM: The NVIDIA GPU 0000:b3:00.0",
        "a kernel: NVRM: fallen off the bus and is not responding to commands.",
        ("b nv-fabricmanager[3]: fabric manager NVIDIA GPU driver interface version 530.30.02 "
         "don't "
         "match with driver version 530.41.03.")}) {
    log += fmt::format("Aug 17 06:18:01 {}\n", message);
  }
  EXPECT_THAT(
      Read(log),
      ElementsAre("a/the host: switch_error 20034 x1 fatal", "a/interface ib0: link_down 0 x4",
                  "a/the host: out_of_memory_kill 0 x1", "a/GPU 0000:b3:00.0: gpu_lost 0 x1 fatal",
                  "a/sees Xids", "b/the host: fabric_manager_failure 0 x1 fatal"));
}

TEST(KernelLog, IsCleanOnlyIfItWouldShowAnXid) {
  const std::string line = "[ 12.000001] mlx5_core 0000:0c:00.0: firmware version: 28.1\n";
  EXPECT_THAT(Read(line), ElementsAre("sees Xids"));
  EXPECT_THAT(Read("$ dmesg | grep mlx5\n" + line), ElementsAre());
  EXPECT_THAT(Read("Aug 17 06:18:01 a systemd[1]: Finished Rotate log files.\n"), ElementsAre());
  for (const char* other : {"[Sun Feb  2 16:24:18 2025] loss: 2.5\n", "1,2,3,4\n", "[0.5] step\n",
                            "2024-11-15T05:39:15Z INFO trainer: step 1\n"}) {
    EXPECT_FALSE(IsNodeFile(other)) << other;
  }
}

TEST(Ibstat, GivesEachPort) {
  EXPECT_THAT(
      Read(kIbstat),
      ElementsAre("port mlx5_3:1: link_up 0", "port mlx5_3:1: link_training 1",
                  "port mlx5_3:1: link_rate_mbps 2500", "port mlx5_3:1: firmware_version 28.1",
                  "port mlx5_3:1: link_layer InfiniBand"));
  EXPECT_THAT(Read(kIbstat.substr(0, kIbstat.find("wn"))),
              ElementsAre("the host: unreadable links"));
  EXPECT_THAT(Read(kIbstat.substr(0, kIbstat.find(".5"))), Lacks("rate"));
}

std::string NcclLines(const std::string& prefix, const std::vector<std::string>& messages) {
  std::string log;
  for (const std::string& message : messages)
    log += fmt::format("{} NCCL INFO {}\n", prefix, message);
  return log;
}

TEST(NcclLog, GivesEachRanksTransport) {
  const std::string log =
      NcclLines(
          " 3: [default3]:gpu-7:41:52 [3]",
          {"NCCL version 2.27.3+cuda12.9",
           ("NET/IB : Using [0]mlx5_0:1/IB [1]={[1] mlx5_1:1/RoCE, [2] mlx5_2:1/RoCE} "
            "[2]mlx5_3:1:0:1/IB [RO]; OOB eth0:10.0.0.7<0>"),
           "Using network IB", "GPU Direct RDMA Disabled for GPU 3 / HCA 0 (distance 8 > 4)",
           "comm 0x1 rank 3 nranks 32 cudaDev 3 nvmlDev 5 busId 1a01d0 commId 0x9 - Init START",
           "comm 0x1 rank 3 nRanks 32 nNodes 4 localRanks 8 localRank 3 MNNVL 0",
           "comm 0x2 rank 3 nRanks 8 nNodes 1 localRanks 8 localRank 3 MNNVL 0",
           "Channel 00/0 : 3[5] -> 11[3] [send] via NET/IB/1(2)/GDRDMA(PCI)/Shared",
           "Channel 01/0 : 3[5] -> 4[4] via P2P/CUMEM/read"}) +
      "step 1 loss 2.5\n" +
      NcclLines("  1024  float  sum  -1gpu-7:41:52 [3]",
                {"Channel 02 : 3[5] -> 2[2] via SHM/direct"});
  EXPECT_THAT(Read(log),
              Has({"gpu-7/process 41: nccl_version 2.27.3", "gpu-7/process 41: network IB",
                   "gpu-7/process 41: channel_paths NET/IB/GDRDMA,P2P/CUMEM,SHM",
                   "gpu-7/process 41: ports_in_use mlx5_1:1,mlx5_2:1",
                   "gpu-7/process 41: node_count 4", "gpu-7/port mlx5_2:1: link_layer Ethernet",
                   "gpu-7/port mlx5_3:1: link_layer InfiniBand"}));
  EXPECT_THAT(Read(log), Lacks("gpudirect_off"));
  EXPECT_THAT(Read(Replaced(log, "/GDRDMA(PCI)", "")),
              Contains(ContainsRegex("gpudirect_off .*distance 8 > 4")));
  ASSERT_EQ(Snapshots(log).size(), 1);
  EXPECT_EQ(Snapshots(log)[0].sample.devices.back().gpu, (Gpu{5, "", "0001:a0:1d.0"}));
}

TEST(NcclLog, ReadsOldReleasesAcrossChunksOfALongLog) {
  std::string log = "NCCL version 2.8.4+cuda11.1\n";
  for (const int rank : {0, 1}) {
    log +=
        std::string(300'000, '.') + "\r" +
        NcclLines(
            fmt::format("[1,{0}]<stdout>:n{0}:9:9 [0]", rank),
            {"NET/OFI Selected Provider is tcp (found 1 nics)", "Using network AWS Libfabric",
             "Ring 00 : 0 -> 1 [send] via NET/AWS Libfabric/0",
             fmt::format("comm 0x7 rank {} nranks 2 cudaDev 0 busId f5000 - Init COMPLETE", rank)});
  }
  EXPECT_THAT(Read(log),
              AllOf(Has({"n0/process 9: nccl_version 2.8.4", "n1/process 9: node_count 2",
                         "n1/process 9: network AWS Libfabric (tcp)",
                         "n1/process 9: channel_paths NET/AWS Libfabric"}),
                    Lacks("n1/process 9: nccl_version")));
}

TEST(PastedText, HoldsSeveralOutputsAndTheirHosts) {
  const std::string ticket = "\xef\xbb\xbfHello, here it is:\n```console\n" +
                             ("\x1b[32mme@node07\x1b[0m:~$ sudo nvidia-smi -q\n" + kQuery) +
                             "```\n> [root@node08 tmp]# ibstat\n> " +
                             Replaced(kIbstat, "\n", "\n> ") +
                             "\nme@login:~$ ssh root@node09 ibstat\n" + kIbstat +
                             "me@login:~$ cat saved.txt\n" + kIbstat + "[ 1.000000] usb 1-1: new\n";
  const Facts facts = Read(Replaced(ticket, "\n", "\r\n"));
  EXPECT_THAT(facts,
              Has({"node07/GPU 0: sm_clock_mhz 1410", "node08/port mlx5_3:1: link_up 0",
                   "node09/port mlx5_3:1: link_up 0", "port mlx5_3:1: link_up 0", "sees Xids"}));
  EXPECT_THAT(facts, AllOf(Lacks("login"), Lacks("unreadable")));
  EXPECT_EQ(Read(Replaced(Replaced(kQuery, "    ", ""), " ", "\xc2\xa0")), Read(kQuery));
}

TEST(PastedText, SortsTheInterleavedLinesOfPdsh) {
  std::string text;
  for (size_t at = 0; at < kIbstat.size(); at = kIbstat.find('\n', at) + 1) {
    const std::string line = kIbstat.substr(at, kIbstat.find('\n', at) + 1 - at);
    text += "n1: " + line + "n2: " + Replaced(line, "Down", "Active");
  }
  EXPECT_THAT(Read(text), Has({"n1/port mlx5_3:1: link_up 0", "n2/port mlx5_3:1: link_up 1"}));
}

TEST(PastedText, KeepsWhatPrecedesDamage) {
  const TempDir folder;
  const std::string packed = Gzipped("[ 1.000000] NVRM: Xid (PCI:0000:9b:00): 79, lost\n");
  const auto snapshots = ReadNodeFile(folder.Write("cut.gz", packed.substr(0, packed.size() - 4)));
  EXPECT_THAT(FactsOf(snapshots), ElementsAre("GPU 0000:9b:00.0: xid 79 x1"));
  EXPECT_THAT(snapshots[0].notes, ElementsAre(HasSubstr("cut.gz: the gzip data is cut short")));
  EXPECT_THROW(ReadNodeFile(folder.Write("prose", "no output here\n")), InputError);
}

Facts Places(const std::string& text) try {
  EXPECT_TRUE(IsPlacementFile(text)) << text;
  Facts facts;
  for (const auto& [host, kind, name] : ReadPlacements(TempDir().Write("places", text))) {
    facts.push_back(fmt::format("{} {} {}", host, kind, name));
  }
  return facts;
} catch (const InputError& error) {
  return {error.cause()};
}

TEST(Placements, GiveEachHostsSwitchesLeafFirst) {
  const Facts expected = {"n01 switch s1",  "n01 switch top", "n02 switch s1",
                          "n02 switch top", "n07 switch s2",  "n07 switch top"};
  EXPECT_EQ(Places("# tree\nswitchname=top Switches=s[1-2]\nSwitchName=s1 \\\n"
                   "Nodes=n[01-02] # a rack\nSwitchName = s2 LinkSpeed=9 Nodes=\"n07\"\n"),
            expected);
  EXPECT_EQ(Places("SwitchName=top Level=1 LinkSpeed=1 Nodes=n[01-02,07] Switches=s[1-2]\n"
                   "SwitchName=s1 Level=0 Nodes=n[01-02]\nSwitchName=s2 Level=0 Nodes=n07\n"),
            expected);
  EXPECT_THAT(Places("BlockName=b1 BlockIndex=0 Nodes=n1\nBlockSizes=1\n"),
              ElementsAre("n1 block b1"));
  EXPECT_THAT(Places("\nSwitchName=s1 Nodes=n[1-\n"), ElementsAre("line 2: a [ is not closed"));
}

TEST(Placements, ComeFromATableWithAColumnOfHosts) {
  const Facts expected = {"n1 rack A 1", "n1 pdu p1", "n3 rack A 1", "n3 pdu p1", "n4 rack B"};
  EXPECT_EQ(Places("Rack,Node,PDU\r\nA 1,n[1,3],p1\r\n,,\r\nB,n4\r\n"), expected);
  EXPECT_EQ(Places("Our racks\nhost name\track\tpdu\n\"n1,n3\"\tA 1\tp1\nn4\tB\t\n"), expected);
  EXPECT_THAT(Places("host,rack\nn1,n2,A\n"),
              ElementsAre(HasSubstr("line 2: 3 cells under a header")));
  EXPECT_THAT(Places("host,rack\n,A\n"), ElementsAre("line 2: it names no host"));
  EXPECT_FALSE(IsPlacementFile("JobID|NodeList|State\n7|n1|RUNNING\n"));
  EXPECT_FALSE(IsPlacementFile("host\nn1\n"));
}

TEST(RealNodeFiles, GiveWhatTheirSourcesSay) {
  SKIP_WITHOUT_SHARED("real-data/nvidia-smi-q");
  const std::string query = "nvidia-smi-q/gpud/nvidia-smi-query.";
  for (const auto& [file, facts] : std::vector<std::pair<std::string, Facts>>{
           {query + "535.129.03.out.0.valid.a10",
            {"GPU 0: remap_pending 1", "GPU 0: remapped_rows 4"}},
           {query + "535.161.08.out.0.valid",
            {"GPU 7: clock_reasons 136", "GPU 7: sm_clock_mhz 86", "GPU 6: pcie_replays 82"}},
           {query + "535.154.05.out.1.valid", {"GPU 4: clock_reasons 4", "GPU 5: clock_reasons 1"}},
           {query + "535.183.01.out.0.invalid",
            {"GPU 0: pcie_replays 120", "GPU 0: unreadable clocks"}},
           {"nvidia-smi-xml/aicr/gpu.xml", {"GPU 7: sm_clock_mhz 345", "GPU 7: clock_reasons 1"}},
           {"nvidia-smi-xml/telegraf/a10g.xml",
            {"GPU 0: clock_reasons 1", "GPU 0: sm_clock_mhz 210"}},
           {"nvidia-smi-topo/nccl-collectives-bench/topology_host.txt",
            {"GPU 7: nvlink_peers 7", "GPU 7: numa_node 1",
             "GPU 7: near_ports ibp197s0:1,ibp200s0:1"}},
           {"nvidia-smi-nvlink/azhpc-diagnostics/nvlink.bad.out", {"NVLink 3 of GPU 3: link_up 0"}},
           {"nvidia-smi-nvlink/azurehpc-health-checks/bad_nvlink_status.txt", {"GPU 6: link_up 0"}},
           {"dcgm/aicr/metrics.txt", {"gpu-node-1/GPU 4: temperature_c 28"}},
           {"dcgm/run-ai/mig-4-workloads.txt",
            {"nvidia-dcgm-exporter-tl46n/GPU 0: sm_clock_mhz 1410"}},
           {"dmesg/gpud/dmesg-with-xid-119.log", {"GPU 0000:9b:00.0: xid 119 x5"}},
           {"dmesg/gpud/dmesg-time-format-iso.log",
            {"GPU 0000:19:00.0: xid 94 x9", "GPU 0000:19:00.0: xid 48 x1"}},
           {"dmesg/gpud/dmesg.0.log", {"sees Xids", "the host: driver_version 535.129.03"}},
           {"dmesg/gpud/kmsg.1.log", {"sees Xids"}},
           {"dmesg/gpud/sxid-20034.log", {"the host: switch_error 20034 x4 fatal"}},
           {"dmesg/gpud/fabricmanager.log", {"the host: switch_error 12028 x1"}},
           {"dmesg/azurehpc-health-checks/1dev_6flap_syslog",
            {"jplc7eb7-vm-0/interface ib6: link_down 0 x6"}},
           {"ibstat/gpud/ibstat.47.0.h100.some.down.with.polling.1",
            {"port mlx5_11:1: link_up 0", "port mlx5_5:1: link_up 0", "port mlx5_0:1: link_up 1"}},
           {"ibstat/gpud/ibstat.39.0.a100.failed.ibpanic.exit-255.0",
            {"the host: unreadable links"}},
           {"nccl-tests/aws-do-eks/socket.log", {"test-nccl-worker-0/process 22: network Socket"}},
           {"nccl-tests/aws-srun/slurm-104.out",
            {"compute-gpu-st-distributed-ml-1/process 77184: nccl_version 2.18.3",
             "compute-gpu-st-distributed-ml-2/process 60030: node_count 2"}},
           {"nccl-tests/nccl-collectives-bench/g4_auto.log",
            {"38dcf168f605/process 1391: channel_paths P2P/direct",
             "38dcf168f605/process 1391: node_count 1"}}}) {
    const std::string path = SharedPath("real-data") / file;
    EXPECT_TRUE(IsNodeFile(ReadFile(path))) << file;
    EXPECT_THAT(FactsOf(ReadNodeFile(path)), Has(facts)) << file;
  }
  EXPECT_THAT(
      ReadPlacements(SharedPath("real-data/slurm-topology/cyclecloud-slurm/slurm_topology.txt")),
      AllOf(testing::SizeIs(32), Contains(Placement{"hpcbench-hpc-47", "switch", "sw04"})));
}

}  // namespace
}  // namespace laggard::test
