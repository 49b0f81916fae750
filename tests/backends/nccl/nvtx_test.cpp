// Attaches to NVTX as a profiler does, through the pointer that NVTX offers to tools which are linked in.
#if __has_include(<nvtx3/nvToolsExt.h>)

#include <suite/training.hpp>
#include <support/traced.hpp>

#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

namespace test::nvtx {

/// "+name" when a range begins and "-name" when it ends, on each thread.
struct Seen {
  std::vector<std::string> names;
  std::string edges;
};

Seen& seen() {
  thread_local Seen mine;
  return mine;
}

nvtxRangeId_t start(const char* name) {
  seen().edges += std::string(" +") + name;
  seen().names.emplace_back(name);
  return seen().names.size();
}

void end(nvtxRangeId_t range) { seen().edges += " -" + seen().names.at(range - 1); }

int attach(NvtxGetExportTableFunc_t export_table) {
  NvtxFunctionTable table = nullptr;
  unsigned size = 0;
  const auto* callbacks = static_cast<const NvtxExportTableCallbacks*>(export_table(NVTX_ETID_CALLBACKS));
  if (callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &table, &size) == 0) return 0;
  *table[NVTX_CBID_CORE_RangeStartA] = reinterpret_cast<NvtxFunctionPointer>(start);
  *table[NVTX_CBID_CORE_RangeEnd] = reinterpret_cast<NvtxFunctionPointer>(end);
  return 1;
}

void check_ranges_of_a_step(const std::string& expected) {
  run_ranks(1, [&](Group& group) {
    {
      Model model = Model::zeros(group, {1});
      Ddp ddp(group, model.parameters);
      model.backward(ddp.backward_pass(), {{1}});
      ddp.step([] {});
      (void)ddp.backward_pass();
    }
    CHECK(seen().edges == expected);
  });
}

TEST_CASE("a traced step is marked by NVTX ranges, and no other step is") {
  check_ranges_of_a_step("");
  (void)traced("/dev/null", [] {
    check_ranges_of_a_step(
        " +accel pass +accel backward +accel bucket 0 -accel bucket 0 -accel backward -accel pass"
        " +accel wait -accel wait +accel update -accel update +accel pass -accel pass");
  });
}

}  // namespace test::nvtx

extern "C" {
// NOLINTNEXTLINE(cppcoreguidelines-avoid-non-const-global-variables)
NvtxInitializeInjectionNvtxFunc_t InitializeInjectionNvtx2_fnptr = test::nvtx::attach;
}

#endif
