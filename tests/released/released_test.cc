#include <doctest/doctest.h>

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

}  // namespace
}  // namespace quantplan
