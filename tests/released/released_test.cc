#include <doctest/doctest.h>

#include "src/pipeline/stored_gguf.h"
#include "src/quantplan.h"
#include "tests/support/models.h"

namespace quantplan {
namespace {

TEST_CASE("the files of format 1 still open") {
  const std::filesystem::path folder = SOURCE_DIR "/tests/released/1";
  const Request replan{.model = {folder / "profile.json"},
                       .goal = {.sizes = {{kWeights, {75, true}}}},
                       .target_file = {folder / "chip.json"}};

  const Files exported = ExportPlan(folder, {}).files;

  CHECK(PlanModel(replan).plan.allocation() == ReadStoredPlan(folder).plan.allocation());
  CHECK(CheckStoredPlan(folder, {}).empty());
  CHECK(exported.at("model.onnx") == ReadFile(folder / "model.onnx"));
}

TEST_CASE("the files of format 2 still open") {
  const std::filesystem::path folder = SOURCE_DIR "/tests/released/2";
  const Request replan{.model = {folder / "profile.json"},
                       .goal = {.sizes = {{kWeights, {55, true}}}}};

  const Files exported = ExportPlan(folder, {}).files;

  CHECK(PlanModel(replan).plan.allocation() == ReadStoredPlan(folder).plan.allocation());
  CHECK(CheckStoredPlan(folder, {}).empty());
  CHECK(exported.at("model.onnx") == ReadFile(folder / "model.onnx"));
}

TEST_CASE("the plan and the profile of a GGUF model still open") {
  const std::filesystem::path folder = SOURCE_DIR "/tests/released/gguf";
  const Request replan{.model = {folder / "profile.json"},
                       .goal = {.sizes = {{kWeights, {75, true}}}}};

  const Plan plan = PlanModel(replan).plan;

  CHECK(plan.allocation() == ReadStoredGgufPlan(folder).value().plan.allocation());
  CHECK(plan.totals.at(kFileSize) == file_size(folder / "model.gguf"));
  CHECK(CheckStoredPlan(folder, {}).empty());
}

}  // namespace
}  // namespace quantplan
