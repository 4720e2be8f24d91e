#include <doctest/doctest.h>

#include "src/pipeline/stored_plans.h"
#include "tests/support/models.h"

namespace quantplan {
namespace {

TEST_CASE("the files of format 1 still open") {
  const std::filesystem::path folder = SOURCE_DIR "/tests/released/1";
  const Request replan{.model = {folder / "profile.json"},
                       .goal = {.sizes = {{Quantity::kWeights, {75, true}}}},
                       .target_file = {folder / "chip.json"}};
  const Tensors feed = RandomTensors({{"x", {3, 8}}});

  const Files exported = ExportPlan(folder, {}).files;

  CHECK(PlanModel(replan).plan.Bits() == ReadStoredPlan(folder).plan.Bits());
  CHECK(CheckStoredPlan(folder, {}).empty());
  CHECK(LargestDifference(Session(exported.at("model.onnx")).Run(feed).at("y"),
                          Session(ReadFile(folder / "model.onnx")).Run(feed).at("y")) == 0);
}

}  // namespace
}  // namespace quantplan
