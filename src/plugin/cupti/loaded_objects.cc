#include "plugin/cupti/loaded_objects.h"

#include <link.h>

#include <algorithm>
#include <new>
#include <span>

namespace laggard::cuda {
namespace {

// The loader's lock is held, so nothing may be thrown.
int AddObject(dl_phdr_info* info, size_t /*size*/, void* objects) try {
  LoadedObject object{info->dlpi_name != nullptr ? info->dlpi_name : "", info->dlpi_addr,
                      UINTPTR_MAX};
  for (const auto& segment : std::span(info->dlpi_phdr, info->dlpi_phnum)) {
    if (segment.p_type != PT_LOAD) continue;
    object.begin = std::min(object.begin, object.bias + segment.p_vaddr);
    object.end = std::max(object.end, object.bias + segment.p_vaddr + segment.p_memsz);
  }
  static_cast<std::vector<LoadedObject>*>(objects)->push_back(std::move(object));
  return 0;
} catch (const std::bad_alloc&) {
  return 1;
}

}  // namespace

std::vector<LoadedObject> LoadedObjects() {
  std::vector<LoadedObject> objects;
  dl_iterate_phdr(AddObject, &objects);
  return objects;
}

}  // namespace laggard::cuda
