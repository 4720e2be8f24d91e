// Each folder of writers/ holds what `quantplan plan` wrote for a small model, with the version of
// the ONNX writer that its name starts with. They are never regenerated.
#include <doctest/doctest.h>

#include "src/base/files.h"
#include "src/quantplan.h"

namespace quantplan {
namespace {

TEST_CASE("a stored plan exports the very file that its writer made") {
  int folders = 0;
  for (const auto& entry :
       std::filesystem::directory_iterator(SOURCE_DIR "/tests/released/writers")) {
    INFO(entry.path().filename().string());
    ++folders;

    CHECK(ExportPlan(entry, {}).files.at("model.onnx") == ReadFile(entry.path() / "model.onnx"));
    CHECK(CheckStoredPlan(entry, {}).empty());
  }
  CHECK(folders >= 4);
}

TEST_CASE("a profile that only names its target is planned under the rules that it had") {
  const std::filesystem::path folder = SOURCE_DIR "/tests/released/writers/1-mixed";
  Request replan{.model = {folder / "profile.json"}, .target = "onnx"};
  SetOption("max_weights", "75%", replan);

  CHECK(PlanModel(replan).plan.allocation() == ReadStoredPlan(folder).plan.allocation());
}

}  // namespace
}  // namespace quantplan
