#include "plugin/cupti/cupti_api.h"

#include <dlfcn.h>

#include <vector>

#include "config/options.h"
#include "plugin/cupti/loaded_objects.h"

namespace laggard::cuda {
namespace {

// Two copies of CUPTI cannot share a process, and a later one would be of the runtime's version.
std::vector<std::string> Candidates() {
  std::vector<std::string> names = {"libcupti.so.13", "libcupti.so.12", "libcupti.so",
                                    "/usr/local/cuda/extras/CUPTI/lib64/libcupti.so"};
  for (const LoadedObject& object : LoadedObjects()) {
    if (object.file_name().starts_with("libcupti")) return {object.path};
    if (object.file_name() == "libcudart.so.12") names.insert(names.begin(), "libcupti.so.12");
  }
  return names;
}

void* Open(const std::vector<std::string>& names) {
  std::string first_error;
  for (const std::string& name : names) {
    if (void* library = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL)) return library;
    if (first_error.empty()) first_error = dlerror();
  }
  throw CuptiUnusable("CUPTI could not be loaded (" + first_error + "); set " +
                      kCuptiLibraryVariable + " to the path of libcupti.so.");
}

template <typename Function>
void Find(void* library, const char* name, Function& function) {
  function = reinterpret_cast<Function>(dlsym(library, name));
  if (function == nullptr) {
    throw CuptiUnusable(std::string("The CUPTI library has no ") + name + "; set " +
                        kCuptiLibraryVariable + " to that of CUDA 12 or 13.");
  }
}

}  // namespace

std::string CuptiApi::NameOf(CUptiResult result) const {
  const char* name = nullptr;
  const bool known = get_result_string(result, &name) == CUPTI_SUCCESS && name != nullptr;
  return known ? name : "error " + std::to_string(result);
}

CuptiApi LoadCupti(const std::string& library) {
  void* cupti = Open(library.empty() ? Candidates() : std::vector{library});
  CuptiApi api;
  decltype(&cuptiGetVersion) get_version = nullptr;
  Find(cupti, "cuptiGetVersion", get_version);
  get_version(&api.version);
  if (api.version < kCuda12Version || api.version >= kCuda14Version) {
    throw CuptiUnusable("This CUPTI has API version " + std::to_string(api.version) +
                        ", and only the records of CUDA 12 and 13 are known.");
  }
  Find(cupti, "cuptiGetResultString", api.get_result_string);
  Find(cupti, "cuptiSubscribe", api.subscribe);
  Find(cupti, "cuptiUnsubscribe", api.unsubscribe);
  Find(cupti, "cuptiGetCallbackName", api.get_callback_name);
  Find(cupti, "cuptiEnableCallback", api.enable_callback);
  Find(cupti, "cuptiActivityRegisterCallbacks", api.register_buffer_callbacks);
  Find(cupti, "cuptiActivityEnable", api.enable_activity);
  Find(cupti, "cuptiActivityEnableAndDump", api.enable_and_dump_activity);
  Find(cupti, "cuptiActivityDisable", api.disable_activity);
  Find(cupti, "cuptiActivityFlushAll", api.flush);
  Find(cupti, "cuptiActivityGetNextRecord", api.get_next_record);
  Find(cupti, "cuptiActivityGetNumDroppedRecords", api.get_dropped_records);
  Find(cupti, "cuptiPCSamplingEnable", api.enable_sampling);
  Find(cupti, "cuptiPCSamplingDisable", api.disable_sampling);
  Find(cupti, "cuptiPCSamplingGetNumStallReasons", api.count_stall_reasons);
  Find(cupti, "cuptiPCSamplingGetStallReasons", api.get_stall_reasons);
  Find(cupti, "cuptiPCSamplingSetConfigurationAttribute", api.configure_sampling);
  Find(cupti, "cuptiPCSamplingGetData", api.get_samples);
  return api;
}

}  // namespace laggard::cuda
