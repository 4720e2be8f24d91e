#include "src/report/report.h"

#include <doctest/doctest.h>

#include <nlohmann/json.hpp>

#include "src/data/npy.h"
#include "src/formats/onnx/onnx.h"
#include "tests/support/job.h"

namespace quantplan {
namespace {

TEST_CASE(
    "the plan, the model, the arrays and the packed bytes hold the same integers and scales") {
  const Job job = SmallJob();
  const auto files = FilesOf(job.Plan({{"target", "generic"}, {"max_weights", "45%"}}));
  const auto plan = nlohmann::json::parse(files.at("plan.json"));
  const Tensors stored = ReadOnnx(files.at("model.onnx")).constants;
  const auto arrays = ArrayFile::Open(job.Save("weights.npz", files.at("weights.npz")).path, "");
  const std::string& packed = files.at("weights.bin");

  size_t bit = 0;
  for (const auto& tensor : plan["tensors"]) {
    if (tensor["kind"] != "weight") continue;
    const std::string name = tensor["name"];
    const int bits = tensor["bits"];
    CHECK(tensor["format"] == "int" + std::to_string(bits));
    const ArrayFile& array = arrays.at("weight/" + name);
    const Ints codes = array.Rows(0, array.shape()[0]).ToInt64s();
    Ints unpacked(codes.size());
    for (int64_t& code : unpacked) {
      for (int k = 0; k < bits; ++k, ++bit) {
        code += (packed.at(bit / 8) >> bit % 8 & 1) * (k + 1 == bits ? -(1 << k) : 1 << k);
      }
    }
    bit = (bit + 7) / 8 * 8;
    CHECK(unpacked == codes);
    const Tensor& integers = stored.at(name + "/integers");
    CHECK(integers.bytes() == Tensor::Integers(integers.type(), array.shape(),
                                               std::vector<int32_t>(codes.begin(), codes.end()))
                                  .bytes());
    CHECK(tensor["scale"].get<std::vector<float>>() == ValuesOf(stored.at(name + "/scale")));
  }
  CHECK(bit / 8 == packed.size());
  CHECK(plan["totals"]["weight_bytes"] == packed.size());
  double shares = 0;
  for (const double share : plan["sensitivities"]["tensors"]) shares += share;
  CHECK(shares == doctest::Approx(1));
}

TEST_CASE("a name stays text in the report") {
  PlanResult result = SmallJob(16).Plan();
  result.profile.structure.layers[0].name = "<script>alert(1)</script>";

  const std::string page = ReportHtml(result.profile, result.plan);

  CHECK(page.find("<script>alert") == std::string::npos);
  CHECK(page.find("&lt;script&gt;alert") != std::string::npos);
}

}  // namespace
}  // namespace quantplan
