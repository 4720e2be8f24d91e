#include <doctest/doctest.h>

#include <algorithm>

#include "src/formats/onnx/onnx.h"
#include "tests/support/job.h"

namespace quantplan {
namespace {

Tensors Images(int count, unsigned seed) { return RandomTensors({{"x", {count, 4, 6, 6}}}, seed); }

TEST_CASE("a channel with tiny weights keeps its large bias, and an empty channel harms nothing") {
  Tensors constants = RandomTensors({{"w", {3, 4, 3, 3}}}, 0, 0.2F);
  for (float& weight : constants["w"].floats().first(36)) weight *= 1e-7F;
  std::ranges::fill(constants["w"].floats().last(36), 0);
  constants["b"] = FloatTensor({3}, {5, 0.1F, -1});
  const Job job(OnnxBytes("g (float[N, 4, 6, 6] x) => (float[N, 3, 4, 4] y) { y = Conv(x, w, b) }",
                          constants),
                Images(64, 1));

  const PlanResult result = job.Plan({{"activation_bits", "8"}});

  CHECK(ReadOnnx(result.model_files.at("model.onnx")).constants.at("b/integers").type() ==
        Type::kInt32);
  CHECK(job.Sqnr(result, Images(100, 2)) > 40);
}

TEST_CASE("an activation that never fires leaves a model that runs") {
  Tensors constants =
      RandomTensors({{"w", {4, 4, 1, 1}}, {"v", {4, 4, 1, 1}}, {"u", {4, 4, 1, 1}}});
  constants["b"] = FloatTensor({4}, {-99, -99, -99, -99});
  const Job job(OnnxBytes(R"(g (float[N, 4, 6, 6] x) => (float[N, 4, 6, 6] y) {
                    a = Conv(x, w, b)
                    dead = Relu(a)
                    c = Conv(dead, v)
                    d = Conv(x, u)
                    y = Add(c, d) })",
                          constants),
                Images(64, 1));
  CHECK(job.Sqnr(job.Plan(), Images(100, 2)) > 30);
}

TEST_CASE("recovery beats rounding to the nearest point on unseen samples") {
  const Job job = SmallJob(344);  // 256 to fit on, once a quarter is held out.
  const Tensors unseen = RandomTensors({{"x", {1000, 3, 8, 8}}}, 2);
  PlanResult result = job.Plan({{"weight_bits", "4"}, {"metric", "sqnr"}});
  const double recovered = job.Sqnr(result, unseen);

  Model nearest = ReadOnnx(job.model);
  for (size_t w = 0; const Weight& weight : result.profile.structure.weights) {
    const std::span<float> values = nearest.constants.at(weight.name).floats();
    const size_t length = values.size() / weight.channels();
    for (size_t c = 0; const float scale : result.plan.weights[w++].scales) {
      Quantizer{{4}, scale}.Snap(values.subspan(c++ * length, length));
    }
  }
  result.model_files["model.onnx"] = WriteOnnx(nearest);

  CHECK(recovered > job.Sqnr(result, unseen) + 2);
}

}  // namespace
}  // namespace quantplan
