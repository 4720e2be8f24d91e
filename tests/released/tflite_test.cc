// Each folder of tflite/ holds what `quantplan plan` wrote for the sources beside it, under the
// rules for TFLite that its name starts with. They are never regenerated.
#include <doctest/doctest.h>

#include <nlohmann/json.hpp>

#include "src/base/files.h"
#include "src/quantplan.h"

namespace quantplan {
namespace {

const std::filesystem::path kTflitePlans = SOURCE_DIR "/tests/released/tflite";

TEST_CASE("a stored plan for TFLite exports its files, and can be edited and fitted again") {
  for (const std::string name :
       {"1-from-onnx", "1-from-tflite", "2-from-onnx", "3-from-onnx", "4-from-onnx"}) {
    INFO(name);
    const ScratchFolder scratch;
    const std::filesystem::path folder = scratch / "plan";
    std::filesystem::copy(kTflitePlans / name, folder);
    const bool has_tflite = exists(folder / "model.tflite");

    const Files files = ExportPlan(folder, {}).files;

    CHECK(files.at("model.onnx") == ReadFile(folder / "model.onnx"));
    CHECK(files.contains("model_data.cc") == has_tflite);
    if (has_tflite) CHECK(files.at("model.tflite") == ReadFile(folder / "model.tflite"));
    CHECK(CheckStoredPlan(folder, {}).empty());
    CHECK(PlanVectors(folder, {}, 0, {}).contains("manifest.json"));

    nlohmann::json plan = nlohmann::json::parse(ReadFile(folder / "plan.json"));
    for (nlohmann::json& tensor : plan["tensors"]) {
      if (tensor["name"] == "x") tensor["scale"] = {0.125};
    }
    WriteFile(folder / "plan.json", plan.dump());
    const char* source = name.ends_with("onnx") ? "source.onnx" : "source.tflite";
    const ExportResult edited = ExportPlan(
        folder, {.model = {kTflitePlans / source}, .calib = {kTflitePlans / "calib.npy"}});
    CHECK(edited.refitted->plan.grids.at(0).quantizer.scale == 0.125F);
    CHECK(edited.refitted->plan.allocation() == ReadStoredPlan(folder).verified.allocation());
  }
}

TEST_CASE("a profile for an Ethos-U keeps its 8-bit weights, and still takes its target file") {
  const std::filesystem::path folder = kTflitePlans / "1-from-onnx";

  const Plan plan =
      PlanModel({.model = {folder / "profile.json"}, .target_file = {kTflitePlans / "chip.json"}})
          .plan;

  CHECK(plan.allocation() == ReadStoredPlan(folder).plan.allocation());
  CHECK(
      plan.totals.at(kFlash) ==
      nlohmann::json::parse(ReadFile(folder / "plan.json"))["totals"]["flash_bytes"].get<double>());
}

}  // namespace
}  // namespace quantplan
