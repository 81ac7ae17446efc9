#include "analysis/profile_frames.h"

#include <algorithm>
#include <string_view>

namespace laggard {
namespace {

using Words = std::initializer_list<std::string_view>;

bool IsAny(std::string_view text, Words words) {
  return std::ranges::find(words, text) != words.end();
}

bool StartsWithAny(std::string_view text, Words words) {
  return std::ranges::any_of(words, [&](std::string_view word) { return text.starts_with(word); });
}

bool HasAny(std::string_view text, Words words) {
  return std::ranges::any_of(
      words, [&](std::string_view word) { return text.find(word) != std::string_view::npos; });
}

std::string_view BaseName(std::string_view file) { return file.substr(file.rfind('/') + 1); }

bool IsBuiltIn(const Frame& frame) { return frame.name.starts_with("<built-in "); }

// "item", from "<built-in method item of Tensor object>" or "Tensor.item". A native name loses its
// arguments and what a compiler added: "gc_collect_main.lto_priv.0".
std::string_view ShortName(const Frame& frame) {
  std::string_view name = frame.name;
  if (IsBuiltIn(frame)) {
    name.remove_prefix(name.find(' ', name.find(' ') + 1) + 1);
    return name.substr(0, name.find_first_of(" >"));
  }
  if (frame.kind == FrameKind::kPython) return name.substr(name.rfind('.') + 1);
  if (name.starts_with("void ")) name.remove_prefix(5);
  return frame.kind == FrameKind::kNative ? name.substr(0, name.find_first_of(".(@")) : name;
}

Authorship AuthorshipOfPython(std::string_view file) {
  if (HasAny(file, {"site-packages/", "dist-packages/"})) return Authorship::kLibrary;
  if (file.empty() || file.starts_with('<') || HasAny(file, {"/lib/python3", "/lib64/python3"}))
    return file == "<string>" || file == "<stdin>" ? Authorship::kUser : Authorship::kRuntime;
  // Profilers cut a file's path at the entry of sys.path under which it lies.
  const std::string_view top = file.substr(0, file.find_first_of("/."));
  if (IsAny(top, {"torch",
                  "torchvision",
                  "torchaudio",
                  "torchdata",
                  "triton",
                  "numpy",
                  "pandas",
                  "PIL",
                  "transformers",
                  "tokenizers",
                  "datasets",
                  "accelerate",
                  "deepspeed",
                  "lightning",
                  "pytorch_lightning",
                  "transformer_engine",
                  "apex",
                  "safetensors",
                  "jax",
                  "tensorboard",
                  "wandb",
                  "tqdm",
                  "fsspec",
                  "botocore",
                  "urllib3"})) {
    return Authorship::kLibrary;
  }
  return IsAny(top, {"asyncio",   "collections", "concurrent", "contextlib", "copy",
                     "ctypes",    "enum",        "functools",  "gzip",       "http",
                     "importlib", "inspect",     "json",       "logging",    "multiprocessing",
                     "os",        "pathlib",     "pickle",     "queue",      "random",
                     "re",        "runpy",       "selectors",  "shutil",     "socket",
                     "ssl",       "subprocess",  "tarfile",    "threading",  "typing",
                     "zipfile"})
             ? Authorship::kRuntime
             : Authorship::kUser;
}

bool PassesOn(const Frame& frame) {
  if (frame.kind == FrameKind::kNative)
    return StartsWithAny(BaseName(frame.file), {"libpython", "python"});
  return HasAny(frame.file, {"torch/_ops.py", "torch/_compile.py", "torch/_dynamo/eval_frame.py",
                             "torch/autograd/function.py", "torch/utils/_contextlib.py"}) ||
         (HasAny(frame.file, {"torch/"}) &&
          AuthorshipOfPython(frame.file) == Authorship::kLibrary &&
          IsAny(ShortName(frame),
                {"_wrapped_call_impl", "_call_impl", "inner", "wrapper", "_use_grad"}));
}

Authorship AuthorshipOf(const Frame& frame) {
  if (frame.kind == FrameKind::kPython)
    return PassesOn(frame) ? Authorship::kRuntime : AuthorshipOfPython(frame.file);
  if (frame.kind == FrameKind::kOperator) return Authorship::kLibrary;
  const bool of_system =
      frame.kind != FrameKind::kNative || IsNameless(frame) ||
      StartsWithAny(BaseName(frame.file), {"libc.", "libc-", "libpthread", "ld-", "libstdc++",
                                           "libffi", "libpython", "python", "[vdso"});
  return of_system ? Authorship::kSystem : Authorship::kRuntime;
}

bool IsCollector(const Frame& frame, std::string_view name) {
  if (frame.name == "Python GC" || frame.name == "<built-in function collect>") return true;
  if (frame.kind != FrameKind::kNative) return false;
  // Up to CPython 3.9 its entry points had names that any program might use.
  if (IsAny(name, {"collect", "collect_with_callback", "collect_generations"}))
    return HasAny(BaseName(frame.file), {"python", "gcmodule"});
  return StartsWithAny(name, {"gc_collect", "_PyGC_Collect", "PyGC_Collect", "_Py_RunGC"}) ||
         IsAny(name, {"deduce_unreachable", "move_unreachable", "subtract_refs", "visit_reachable",
                      "visit_decref", "delete_garbage"});
}

bool IsCompiler(const Frame& frame, std::string_view name) {
  if (frame.kind == FrameKind::kNative || frame.kind == FrameKind::kCudaCall)
    return StartsWithAny(name, {"nvrtcCompile", "hiprtcCompile", "nvJitLinkComplete"});
  if (frame.kind == FrameKind::kOperator)
    return HasAny(name, {"(dynamo_timed)"}) || name == "entire_frame_compile";
  // Compiled code runs under other files of these packages, such as eval_frame.py.
  return HasAny(frame.file, {"torch/_dynamo/convert_frame.py", "torch/_inductor/async_compile.py",
                             "torch/utils/cpp_extension.py"}) ||
         (HasAny(frame.file,
                 {"torch/_inductor/compile_fx.py", "triton/compiler/", "jax/_src/compiler.py"}) &&
          HasAny(name, {"compile"}));
}

bool WritesCheckpoint(const Frame& frame, std::string_view name) {
  // Not "checkpoint" alone: torch.utils.checkpoint recomputes activations.
  return HasAny(name, {"save_checkpoint", "write_checkpoint", "save_ckpt", "save_state_dict",
                       "save_pretrained", "PyTorchStreamWriter"}) ||
         (HasAny(frame.file, {"torch/serialization.py", "safetensors/"}) &&
          HasAny(name, {"save"})) ||
         HasAny(frame.file, {"torch/distributed/checkpoint/state_dict_saver.py"});
}

Activity ActivityOf(const Frame& frame, std::string_view name) {
  if (IsCollector(frame, name)) return Activity::kGarbageCollection;
  if (IsCompiler(frame, name)) return Activity::kCompilation;
  if (WritesCheckpoint(frame, name)) return Activity::kCheckpoint;
  if (HasAny(frame.file, {"torch/utils/data/", "torchdata/", "nvidia/dali/", "webdataset/"}) ||
      name.starts_with("enumerate(DataLoader)")) {
    return Activity::kDataLoader;
  }
  return Activity::kNone;
}

bool WaitsForRanks(const Frame& frame, std::string_view name) {
  if (frame.kind == FrameKind::kPython) {
    // A handle's wait is one. That of a lock, a queue or a child process is the rank's own affair.
    if (name == "wait") return AuthorshipOf(frame) != Authorship::kRuntime || IsBuiltIn(frame);
    return HasAny(frame.file, {"distributed/distributed_c10d.py", "distributed/c10d_logger.py",
                               "distributed/_functional_collectives.py"}) ||
           IsAny(name, {"synchronize", "item", "barrier", "broadcast", "all_to_all"}) ||
           StartsWithAny(name, {"all_reduce", "allreduce", "all_gather", "allgather",
                                "reduce_scatter", "all_to_all_"});
  }
  return StartsWithAny(name, {"nccl:", "gloo:", "gloo::", "c10d::", "_c10d_functional::",
                              "record_param_comms", "aten::item", "aten::_local_scalar_dense",
                              "at::native::_local_scalar_dense"}) ||
         (StartsWithAny(name, {"cu", "hip"}) &&
          HasAny(name, {"Synchronize", "Memcpy", "EventQuery", "StreamQuery"}));
}

}  // namespace

bool IsNameless(const Frame& frame) { return StartsWithAny(frame.name, {"0x", "["}); }

FrameTraits TraitsOf(const Frame& frame) {
  if (frame.kind == FrameKind::kThread) return {};
  const std::string_view name = ShortName(frame);
  const bool in_nccl = (frame.kind == FrameKind::kNative || frame.kind == FrameKind::kKernel) &&
                       (StartsWithAny(name, {"nccl", "pnccl", "rccl", "msccl"}) ||
                        StartsWithAny(BaseName(frame.file), {"libnccl.", "librccl."}));
  return {.authorship = AuthorshipOf(frame),
          .activity = ActivityOf(frame, name),
          .waits_for_ranks = in_nccl || WaitsForRanks(frame, name),
          .idles = IsAny(name, {"sleep", "wait", "acquire", "select", "poll", "accept", "recv",
                                "recv_into", "read", "readline", "get", "join"}),
          .passes_on = PassesOn(frame),
          .in_nccl = in_nccl};
}

Activity Within(Activity outer, Activity inner) {
  // The collector strikes anywhere, and is no part of what it interrupts.
  return outer == Activity::kNone || inner == Activity::kGarbageCollection ? inner : outer;
}

}  // namespace laggard
