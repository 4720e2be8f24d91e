#include "src/export/firmware.h"

#include "src/base/errors.h"
#include "src/formats/tflite/micro/arena.h"
#include "src/formats/tflite/micro/firmware.h"
#include "src/formats/tflite/vela.h"

namespace quantplan {
namespace {

// Vela's output, which a plan lacks if it was made without Vela. Empty if there can be none.
std::string CompiledFile(const StoredPlan& stored, Names& notes) {
  if (!stored.compiled.empty()) return stored.compiled;
  std::string why = "`vela` is not on the path";
  try {
    if (const auto vela = tflite::Vela::Find(stored.target.vela))
      return vela->Compile(stored.tflite).file;
  } catch (const InputError& error) {
    why = std::format("Vela failed ({})", error.what());
  }
  notes.push_back(std::format(
      "{}, so model_data.cc holds model.tflite, which runs on the CPU alone. For the NPU, export "
      "again where Vela runs (`pip install ethos-u-vela`).",
      why));
  return "";
}

}  // namespace

Files FirmwareFiles(const StoredPlan& stored, Names& notes) {
  const std::string compiled = stored.target.has_npu() ? CompiledFile(stored, notes) : "";
  const std::string& flashed = compiled.empty() ? stored.tflite : compiled;
  std::vector<tflite::FirmwarePort> layouts;
  if (const auto& deployment = stored.profile.structure.deployment) {
    for (const std::string& port : deployment->transposed_ports) layouts.push_back({port, "NHWC"});
  }
  const int64_t arena_bytes = tflite::PlanArena(tflite::ParseFile(flashed)).total();
  if (compiled != stored.compiled) {
    notes.push_back(std::format(
        "The plan was made without Vela, so its limits were held to estimates. Vela's file has {} "
        "bytes, and needs an arena of {}.",
        compiled.size(), arena_bytes));
  }
  Files files = tflite::FirmwareFiles(flashed, arena_bytes, layouts);
  if (!compiled.empty()) files[tflite::kVelaFile] = compiled;
  return files;
}

}  // namespace quantplan
