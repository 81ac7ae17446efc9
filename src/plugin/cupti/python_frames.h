#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "plugin/cupti/loaded_objects.h"

namespace laggard::cuda {

// One frame of the calling thread. It is valid until the thread returns to Python.
struct PythonFrame {
  const char* code;
  uint64_t function_key;  // tells this code from other code that had its address
  int32_t byte_offset;    // of the current instruction
};

// Reads the calling thread's own Python frames, with or without the GIL.
//
// CPython's functions for that allocate, and so need the GIL; this reads the structures. A thread's
// frames change only while it runs Python, and they keep their code objects alive, whose names and
// line tables are immutable. It writes nothing and takes no lock.
class PythonFrames {
 public:
  // Looks for an interpreter in the process.
  PythonFrames();

  // Why an interpreter's frames are left out, as a sentence; empty if they are not.
  const std::string& problem() const { return problem_; }
  bool IsInterpreterCode(uintptr_t address) const { return interpreter_.Holds(address); }

  // Fills `frames` from the innermost outwards, and returns those that it filled.
  std::span<PythonFrame> Read(std::span<PythonFrame> frames) const;
  std::string FunctionOf(const PythonFrame& frame) const;
  std::string FileOf(const PythonFrame& frame) const;
  int32_t LineOf(const PythonFrame& frame) const;

  struct Layout;

 private:
  std::string Text(const char* string) const;

  const Layout* layout_ = nullptr;  // null where no frames are read
  std::string problem_;
  LoadedObject interpreter_;
  int (*is_initialized_)() = nullptr;
  const char* (*this_thread_state_)() = nullptr;
  int (*line_at_)(const char* code, int byte_offset) = nullptr;
  const char* code_type_ = nullptr;
  const char* text_type_ = nullptr;
};

}  // namespace laggard::cuda
