#include "plugin/nccl/names.h"

#include <string_view>

namespace laggard::plugin {
namespace {

// Comparisons with literals compile to a test of the length and of a word or two.
std::string_view View(const char* name) { return name == nullptr ? "" : name; }

}  // namespace

Function ParseFunction(const char* name) {
  const std::string_view text = View(name);
  if (text == "AllReduce") return Function::kAllReduce;
  if (text == "AllGather") return Function::kAllGather;
  if (text == "ReduceScatter") return Function::kReduceScatter;
  if (text == "Send") return Function::kSend;
  if (text == "Recv") return Function::kRecv;
  if (text == "Broadcast") return Function::kBroadcast;
  if (text == "Reduce") return Function::kReduce;
  if (text == "AlltoAll") return Function::kAllToAll;
  if (text == "Gather") return Function::kGather;
  if (text == "Scatter") return Function::kScatter;
  return Function::kUnknown;
}

Element ParseDataType(const char* name) {
  const std::string_view text = View(name);
  if (text == "ncclBfloat16") return {DataType::kBfloat16, 2};
  if (text == "ncclFloat32") return {DataType::kFloat32, 4};
  if (text == "ncclInt8") return {DataType::kInt8, 1};
  if (text == "ncclFloat16") return {DataType::kFloat16, 2};
  if (text == "ncclFloat64") return {DataType::kFloat64, 8};
  if (text == "ncclInt32") return {DataType::kInt32, 4};
  if (text == "ncclUint32") return {DataType::kUint32, 4};
  if (text == "ncclInt64") return {DataType::kInt64, 8};
  if (text == "ncclUint64") return {DataType::kUint64, 8};
  if (text == "ncclFloat8e4m3") return {DataType::kFloat8E4M3, 1};
  if (text == "ncclFloat8e5m2") return {DataType::kFloat8E5M2, 1};
  // uint8 is the one type that NCCL has no name for.
  if (text == "Unknown" || text == "ncclUint8") return {DataType::kUint8, 1};
  return {};
}

Algorithm ParseAlgorithm(const char* name) {
  const std::string_view text = View(name);
  if (text == "RING") return Algorithm::kRing;
  if (text == "TREE") return Algorithm::kTree;
  if (text == "NVLS") return Algorithm::kNvls;
  if (text == "NVLS_TREE") return Algorithm::kNvlsTree;
  if (text == "PAT") return Algorithm::kPat;
  if (text == "COLLNET_DIRECT") return Algorithm::kCollNetDirect;
  if (text == "COLLNET_CHAIN") return Algorithm::kCollNetChain;
  return Algorithm::kUnknown;
}

Protocol ParseProtocol(const char* name) {
  const std::string_view text = View(name);
  if (text == "SIMPLE") return Protocol::kSimple;
  if (text == "LL") return Protocol::kLl;
  if (text == "LL128") return Protocol::kLl128;
  return Protocol::kUnknown;
}

}  // namespace laggard::plugin
