// What the error is measured on. Each written file is judged here on samples that the plan has not
// seen, by arithmetic of the test's own.
#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <format>
#include <nlohmann/json.hpp>

#include "src/formats/onnx/onnx.h"
#include "src/measure/decisions_kept.h"
#include "src/report/report.h"
#include "src/report/summary.h"
#include "tests/support/checks.h"
#include "tests/support/job.h"

namespace quantplan {
namespace {

using doctest::Contains;
using Selector = std::function<bool(int64_t index, float value)>;

// A model of 24 features, whose hidden layer `h` has 64, with `rest` after that.
Job HeadJob(const std::string& outputs, const std::string& rest, const Shapes& constants,
            const std::string& numbers = "", int samples = 512) {
  Shapes shapes = constants;
  shapes["w"] = {24, 64};
  const std::string text = std::format(
      R"(<ir_version: 10, opset_import: ["" : 21, "ai.onnx.ml" : 1]>
         g (float[1, 24] x) => ({}) <{}> {{ a = MatMul(x, w)  h = Relu(a)  {} }})",
      outputs, numbers, rest);
  return {OnnxBytes(text, RandomTensors(shapes, 0, 0.2F)),
          RandomTensors({{"x", {samples, 24}}}, 1)};
}

// The float and the written model's values of one output, on 128 new samples.
std::pair<std::vector<Tensor>, std::vector<Tensor>> FreshRuns(const Job& job,
                                                              const PlanResult& result,
                                                              const std::string& output) {
  const Session source(job.model), written(result.model_files.at("model.onnx"));
  std::pair<std::vector<Tensor>, std::vector<Tensor>> runs;
  for (unsigned seed = 0; seed < 128; ++seed) {
    Tensors feed = RandomTensors({{"x", {1, 24}}}, 100 + seed);
    feed[kDrawInput] = Tensor::Int64s({977 * int64_t{seed}}).Reshaped({});
    runs.first.push_back(source.Run(feed).at(output).Cast(Type::kFloat));
    runs.second.push_back(written.Run(feed).at(output).Cast(Type::kFloat));
  }
  return runs;
}

double FreshSqnr(const Job& job, const PlanResult& result, const Selector& counts,
                 const std::string& output = "y") {
  const auto [want, got] = FreshRuns(job, result, output);
  double signal = 0, noise = 0;
  for (size_t run = 0; run < want.size(); ++run) {
    for (int64_t i = 0; i < want[run].size(); ++i) {
      if (!counts(i, want[run].floats()[i])) continue;
      signal += std::pow(want[run].floats()[i], 2);
      noise += std::pow(want[run].floats()[i] - got[run].floats()[i], 2);
    }
  }
  return 10 * std::log10(signal / noise);
}

double FreshAgreement(const Job& job, const PlanResult& result) {
  const auto [want, got] = FreshRuns(job, result, "y");
  double same = 0;
  for (size_t run = 0; run < want.size(); ++run) same += ValuesOf(want[run]) == ValuesOf(got[run]);
  return same / static_cast<double>(want.size());
}

int WidestWeight(const Plan& plan) {
  return std::ranges::max(plan.weights, {}, [](const WeightPlan& w) { return w.format.bits; })
      .format.bits;
}

nlohmann::json MeasuredIn(const PlanResult& result) {
  return nlohmann::json::parse(PlanJson(result.profile, result.plan))["accuracy"]["measured"];
}

std::string TextOf(const PlanResult& result) {
  return ToText(Summarize(result.profile, result.plan));
}

const Selector kAll = [](int64_t, float) { return true; };

// Sixteen boxes [1, 16, 4] in pixels, and their scores [1, 16, 1].
const std::string kDetector = R"(
  raw = MatMul(h, wb)  offsets = Reshape(raw, by_box)  moved = Add(offsets, anchors)
  boxes = Mul(moved, pixels)
  logits = MatMul(h, ws)  flat = Sigmoid(logits)  scores = Reshape(flat, by_box) )";
const std::string kDetectorNumbers = R"(int64[3] by_box = {1, 16, -1}, float pixels = {50},
  float[4] anchors = {0, 0, 8, 8}, int64[1] k = {8}, int64[3] by_class = {1, 1, 16},
  int64[1] line = {-1}, int64[1] five = {5}, float[1] overlap = {0.8}, float[1] least = {0.6},
  int64 third = {2})";
const Shapes kDetectorWeights = {{"wb", {64, 64}}, {"ws", {64, 16}}};

TEST_CASE("scores keep their limit however deep they meet the boxes") {
  for (const char* head :
       {"level = Concat<axis = 2>(boxes, scores)  y = Concat<axis = 1>(level, level)",
        R"(rows = Concat<axis = 2>(boxes, scores)  columns = Transpose<perm = [0, 2, 1]>(rows)
           back = Transpose<perm = [0, 2, 1]>(columns)  y = Div(back, pixels))",
        R"(both = Concat<axis = 2>(offsets, scores)  shares = Sigmoid(both)
           units = Constant<value_floats = [640.0, 640.0, 480.0, 480.0, 1.0]>()
           y = Mul(shares, units))"}) {
    CAPTURE(head);
    const Job job =
        HeadJob("float[1, M, 5] y", kDetector + head, kDetectorWeights, kDetectorNumbers);
    const PlanResult result = job.Plan({{"min_sqnr", "30"}});

    CHECK(result.plan.measured->noise.size() > 1);
    CHECK(FreshSqnr(job, result, [](int64_t i, float) { return i % 5 == 4; }) > 29);
    CHECK(FreshSqnr(job, result, [](int64_t i, float) { return i % 5 != 4; }) > 29);
  }
}

TEST_CASE("one integer scale for boxes and scores is widened or refused") {
  const std::string sorted = R"(best, index = TopK(flat, k)  order = Reshape(index, line)
    rows = Concat<axis = 2>(boxes, scores)  y = Gather<axis = 1>(rows, order))";
  for (const std::string& head : {std::string("y = Concat<axis = 2>(boxes, scores)"), sorted}) {
    CAPTURE(head);
    const Job job =
        HeadJob("float[1, M, 5] y", kDetector + head, kDetectorWeights, kDetectorNumbers);
    const Plan plan = job.Plan({{"min_sqnr", "20"}, {"io", "integer"}}).plan;
    const Plan narrow =
        job.Plan({{"min_sqnr", "20"}, {"io", "integer"}, {"activation_bits", "8"}}).plan;

    REQUIRE(plan.feasible());
    CHECK(plan.HasRaisedTensors());
    CHECK_FALSE(narrow.feasible());
    CHECK(TextOf(job.Plan({{"io", "integer"}})) == Contains("scores' is mostly noise"));
  }
}

TEST_CASE("a model that gives only an ArgMax is planned on its logits") {
  const Job job =
      HeadJob("int64[1] y", "logits = MatMul(h, v)  y = ArgMax<axis = 1, keepdims = 0>(logits)",
              {{"v", {64, 6}}}, "", 2048);
  const PlanResult sized = job.Plan({{"max_weights", "75%"}});
  const PlanResult agreeing = job.Plan({{"min_agreement", "90"}});

  CHECK(MeasuredIn(sized)["sqnr_db"].contains("logits"));
  CHECK(MeasuredIn(sized)["decisions"][0]["agreement"] == MeasuredIn(sized)["agreement"]);
  CHECK(TextOf(sized) ==
        Contains("The error of 'y' is measured on the float tensors before that: 'logits'"));
  CHECK(FreshAgreement(job, sized) > 0.9);
  CHECK(FreshAgreement(job, agreeing) >= 0.88);
  CHECK(WidestWeight(agreeing.plan) < 8);
}

TEST_CASE("a threshold is a decision, whatever type its result is cast to") {
  for (const std::string last : {"on = Greater(p, half)  y = Cast<to = 1>(on)", "y = Round(p)",
                                 "y = ai.onnx.ml.Binarizer<threshold = 0.5>(p)"}) {
    CAPTURE(last);
    const Job job = HeadJob("float[1, 1] y", "logit = MatMul(h, v)  p = Sigmoid(logit) " + last,
                            {{"v", {64, 1}}}, "float half = {0.5}", 2048);
    const PlanResult result = job.Plan({{"min_agreement", "95"}});

    CHECK(MeasuredIn(result)["sqnr_db"].contains("p"));
    CHECK(MeasuredIn(result)["bounds"]["agreement"] >= 95);
    CHECK(WidestWeight(result.plan) <= 8);
    CHECK(FreshAgreement(job, result) >= 0.93);
  }
}

TEST_CASE("a classical classifier's label is measured on its own scores") {
  const Job job = HeadJob("int64[1] y", R"(
      features = MatMul(h, v)
      y, scores = ai.onnx.ml.LinearClassifier<classlabels_ints = [0, 1, 2], intercepts = [0.0, 0.0, 0.0],
          coefficients = [1.0, -1.0, -1.0, -1.0, 0.0, 1.0]>(features))",
                          {{"v", {64, 2}}}, "", 2048);
  const PlanResult result = job.Plan({{"weight_bits", "2"}});

  CHECK(MeasuredIn(result)["sqnr_db"].contains("scores"));
  CHECK(std::abs(MeasuredIn(result)["agreement"].get<double>() -
                 100 * FreshAgreement(job, result)) < 8);
}

TEST_CASE("a convolution's channels are the classes of a label map") {
  const Model model = ParseModel(
      "g (float[1, 2, 6, 7] x) => (float[1, 5, 6, 7] y) { a = Conv(x, w)  y = Add(a, a) }",
      RandomTensors({{"w", {5, 2, 1, 1}}}));
  const Trace trace = TraceShapes(model, RandomTensors({{"x", {1, 2, 6, 7}}}));

  const Classes classes = ClassesOf("y", model, trace).value();

  CHECK(std::pair(classes.count, classes.stride) == std::pair<int64_t, int64_t>(5, 42));
}

TEST_CASE("rows that a TopK swaps do not widen the layers") {
  const std::string picked =
      "best, index = TopK(flat, k)  order = Reshape(index, line)  top = Gather<axis = 1>(boxes, "
      "order) ";
  Shapes weights = kDetectorWeights;
  weights["v"] = {4, 64};
  for (const char* last : {"y = Identity(top)", "y = MatMul(top, v)"}) {
    CAPTURE(last);
    const Job job =
        HeadJob("float[1, 8, M] y", kDetector + picked + last, weights, kDetectorNumbers);
    const PlanResult result = job.Plan({{"min_sqnr", "30"}});

    CHECK(WidestWeight(result.plan) <= 8);
    CHECK(MeasuredIn(result)["sqnr_db"]["flat"] >= 30);
    const double kept = MeasuredIn(result)["decisions"][0]["agreement"];
    CHECK(kept > 90);
    CHECK(kept < 100);
  }
}

TEST_CASE("after suppression, the plan counts the boxes found again and the lengths that differ") {
  const Job job = HeadJob("float[M, 4] y", kDetector + R"(
      ranked = Reshape(flat, by_class)  kept = NonMaxSuppression(boxes, ranked, five, overlap, least)
      order = Gather<axis = 1>(kept, third)  chosen = Gather<axis = 1>(boxes, order)
      y = Flatten<axis = 2>(chosen))",
                          kDetectorWeights, kDetectorNumbers);
  const PlanResult coarse = job.Plan({{"weight_bits", "3"}});
  const PlanResult fine = job.Plan({{"weight_bits", "8"}});
  const auto found = [](const PlanResult& result) -> double {
    return MeasuredIn(result)["decisions"][0]["boxes_found_again"];
  };

  CHECK(found(fine) > 95);
  CHECK(found(coarse) < found(fine) - 3);
  CHECK(MeasuredIn(coarse)["other_lengths"]["y"] > 0);
  CHECK(TextOf(coarse) == Contains("Boxes found again"));
  CHECK(found(job.Plan({{"min_agreement", "92"}})) >= 92);
}

TEST_CASE("where a detector's anchors lie hides no error of its boxes") {
  const std::string picked =
      "best, index = TopK(flat, k)  order = Reshape(index, line)  y = Gather<axis = 1>(boxes, "
      "order)";
  const auto box_sqnr = [&](const std::string& anchors) {
    std::string numbers = kDetectorNumbers;
    numbers.replace(numbers.find("0, 0, 8, 8"), 10, anchors);
    const Job job = HeadJob("float[1, 8, 4] y", kDetector + picked, kDetectorWeights, numbers);
    return MeasuredIn(job.Plan({{"weight_bits", "4"}}))["sqnr_db"]["boxes"].get<double>();
  };

  // Against plain signal, these anchors would add about 13 dB.
  CHECK(box_sqnr("5, 5, 5, 5") < box_sqnr("0, 0, 0, 0") + 2);
}

TEST_CASE("a box is found again once, in its own class, if it overlaps by a half") {
  const auto run = [](const Ints& kept) {
    // The second box shares 2/3 of the union with the first, and the third 1/3.
    return Tensors{{"boxes", FloatTensor({1, 3, 4}, {0, 0, 10, 10, 2, 10, 12, 0, 5, 0, 15, 10})},
                   {"kept", Tensor::Int64s(kept).Reshaped({std::ssize(kept) / 3, 3})}};
  };
  const Decision decision{.kind = Decision::kBoxes, .result = "kept", .boxes = "boxes"};

  CHECK(CountKept(decision, run({0, 0, 0}), run({0, 0, 1})).kept == 1);
  CHECK(CountKept(decision, run({0, 0, 0}), run({0, 0, 2})).kept == 0);
  CHECK(CountKept(decision, run({0, 0, 0}), run({0, 1, 0})).kept == 0);
  CHECK(CountKept(decision, run({0, 0, 0, 0, 0, 1}), run({0, 0, 0})).share() == 0.5);
}

TEST_CASE("an output whose length the weights choose is compared where the lengths agree") {
  const Job job = HeadJob("float[1, M] y", R"(
      d = MatMul(h, u)  mean = ReduceMean<keepdims = 0>(d)  scaled = Mul(mean, spread)
      duration = Add(scaled, base)  whole = Ceil(duration)  length = Cast<to = 7>(whole)
      end = Reshape(length, line)  all = MatMul(h, v)  part = Slice(all, zero, end, one)
      column = Transpose(part)  wide = MatMul(column, t)  y = Flatten<axis = 0>(wide))",
                          {{"u", {64, 8}}, {"v", {64, 32}}, {"t", {1, 8}}},
                          R"(float spread = {8}, float base = {16}, int64[1] line = {1},
                             int64[1] zero = {0}, int64[1] one = {1})");
  const PlanResult result = job.Plan({{"min_sqnr", "30"}});

  CHECK(WidestWeight(result.plan) <= 8);
  CHECK(MeasuredIn(result)["sqnr_db"]["duration"] >= 30);
  CHECK(MeasuredIn(result)["other_lengths"]["y"] > 0);
  CHECK(TextOf(result) == Contains("'y' has another length than in the float model"));
}

TEST_CASE("mask values are no signal") {
  const std::string legal = "logits = MatMul(h, v)  legal = Greater(x, zero) ";
  const std::string flags = "flags = Cast<to = 1>(legal) ";
  for (const std::string& mask :
       {std::string("y = Where(legal, logits, huge)"),
        flags + "off = Sub(one, flags)  mask = Mul(off, huge)  y = Add(logits, mask)",
        std::string(
            "least = ReduceMin(logits)  fill = Add(least, huge)  y = Where(legal, logits, fill)"),
        flags + "off = Sub(one, flags)  mask = Mul(off, huge)  y = Gemm(h, v, mask)",
        flags + "mask = Log(flags)  y = Add(logits, mask)"}) {
    CAPTURE(mask);
    const Job job = HeadJob("float[1, 24] y", legal + mask, {{"v", {64, 24}}},
                            "float zero = {0}, float one = {1}, float huge = {-1e9}");
    const PlanResult result = job.Plan({{"min_sqnr", "30"}});
    const double real = FreshSqnr(job, result, [](int64_t, float value) { return value > -1e8; });

    CHECK(real > 29);
    CHECK(std::abs(MeasuredIn(result)["sqnr_db"]["y"].get<double>() - real) < 1.5);
  }
}

TEST_CASE("large values that the model computes are signal") {
  const Job job =
      HeadJob("float[1, 24] y", "a2 = MatMul(h, v)  wide = Mul(a2, size)  y = Sub(wide, size)",
              {{"v", {64, 24}}}, "float size = {1e5}");
  const PlanResult result = job.Plan({{"weight_bits", "5"}});

  CHECK(std::abs(MeasuredIn(result)["sqnr_db"]["y"].get<double>() - FreshSqnr(job, result, kAll)) <
        1);
}

TEST_CASE("random operators draw alike in both models, and stay random in the file") {
  for (const std::string noisy : {"e = RandomNormalLike(h)  z = Add(h, e)",
                                  "e = RandomUniform<shape = [1, 64]>()  z = Mul(h, e)"}) {
    CAPTURE(noisy);
    const Job job = HeadJob("float[1, 16] y", noisy + " y = MatMul(z, v)", {{"v", {64, 16}}});
    const PlanResult result = job.Plan({{"min_sqnr", "25"}});

    CHECK(WidestWeight(result.plan) <= 8);
    CHECK(FreshSqnr(job, result, kAll) > 24);
    const Session as_users_run_it(result.model_files.at("model.onnx"), Session::Rewrites::kTimed);
    const Tensors feed = RandomTensors({{"x", {1, 24}}});
    const Tensor first = as_users_run_it.Run(feed).at("y").Clone();
    CHECK(LargestDifference(first, as_users_run_it.Run(feed).at("y")) > 0.1);
  }
}

TEST_CASE("repeatable draws have their operator's distribution") {
  const Session session(OnnxBytes(R"(g (float[4000] x) => (float[4000] n, float[4000] u) {
    n = RandomNormalLike<mean = 3.0, scale = 2.0>(x)
    u = RandomUniform<shape = [4000], low = -1.0, high = 5.0>() })"));
  const Tensors draws = session.Run(RandomTensors({{"x", {4000}}}));
  for (const auto& [name, mean, variance] : {std::tuple("n", 3.0, 4.0), {"u", 2.0, 3.0}}) {
    double sum = 0, squares = 0;
    for (const float value : draws.at(name).floats()) {
      sum += value / 4000;
      squares += std::pow(value - mean, 2) / 4000;
    }
    CHECK(sum == doctest::Approx(mean).epsilon(0.05));
    CHECK(squares == doctest::Approx(variance).epsilon(0.08));
  }
}

TEST_CASE("--outputs chooses what the limit holds on") {
  const Job job =
      HeadJob("float[1, 32] y, float[1, 32] aux", "y = MatMul(h, v)  aux = MatMul(h, u)",
              {{"v", {64, 32}}, {"u", {64, 32}}});
  const PlanResult result = job.Plan({{"min_sqnr", "30"}, {"outputs", "y*"}});

  CHECK(FreshSqnr(job, result, kAll) > 29);
  CHECK(FreshSqnr(job, result, kAll, "aux") < 20);
  CHECK(TextOf(result) == Contains("--outputs leaves out 'aux'"));
  CHECK_THROWS_WITH(std::ignore = job.Plan({{"outputs", "logits"}}),
                    "--outputs 'logits' matches none of the model's outputs: y, aux");

  Request replan{.model = job.Save("profile.json", WriteProfile(result.profile))};
  CHECK(PlanModel(replan).plan.feasible());
  SetOption("outputs", "aux", replan);
  CHECK_THROWS_WITH(PlanModel(replan), Contains("measured with --outputs y*"));
}

TEST_CASE("a measurement from the cache watches the same tensors") {
  Job job = HeadJob("int64[1, 1] y", "logits = MatMul(h, v)  y = ArgMax<axis = 1>(logits)",
                    {{"v", {64, 6}}});
  job.request.cache = job.folder / "cache";
  const PlanResult fresh = job.Plan({{"max_weights", "60%"}});
  const PlanResult cached = job.Plan({{"max_weights", "60%"}});

  CHECK(cached.plan.cached);
  CHECK(MeasuredIn(cached) == MeasuredIn(fresh));
}

TEST_CASE("a ZipMap and names of classes survive, and the probabilities are watched") {
  const Job job = HeadJob("int64[1, 1] y, seq(map(int64, float)) by_class, string[1, 1] name", R"(
      logits = MatMul(h, v)  p = Softmax(logits)  y = ArgMax<axis = 1>(p)
      names = Constant<value = string[3] {"cat", "dog", "eel"}>()  name = Gather(names, y)
      by_class = ai.onnx.ml.ZipMap<classlabels_int64s = [3, 5, 7]>(p))",
                          {{"v", {64, 3}}});
  const PlanResult result = job.Plan({{"max_kl", "0.001"}});

  CHECK(MeasuredIn(result)["sqnr_db"].contains("p"));
  CHECK(FreshAgreement(job, result) > 0.9);
  CHECK(ReadOnnx(result.model_files.at("model.onnx")).outputs[1].declaration ==
        ReadOnnx(job.model).outputs[1].declaration);
}

}  // namespace
}  // namespace quantplan
