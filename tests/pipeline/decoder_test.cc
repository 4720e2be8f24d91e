// Decoders: their empty past, and what counts as their error.
#include "tests/support/decoder.h"

#include <cmath>

#include "src/data/npy.h"
#include "src/measure/tokens_seen.h"
#include "src/pipeline/prepare.h"
#include "tests/support/checks.h"

namespace quantplan {
namespace {

// The mean KL of the written model's scores over all positions, from the definition.
double KlOfScores(const Job& job, const PlanResult& result, const Tensors& feed) {
  const Tensor want = Session(job.model).Run(feed).at("scores");
  const Tensor got = Session(result.model_files.at("model.onnx")).Run(feed).at("scores");
  double sum = 0;
  for (int64_t first = 0; first < want.size(); first += kTinyWords) {
    double want_total = 0, got_total = 0, gap = 0;
    for (int64_t i = first; i < first + kTinyWords; ++i) {
      want_total += std::exp(double{want.floats()[i]});
      got_total += std::exp(double{got.floats()[i]});
      gap += std::exp(double{want.floats()[i]}) * (want.floats()[i] - got.floats()[i]);
    }
    sum += gap / want_total + std::log(got_total / want_total);
  }
  return sum * kTinyWords / static_cast<double>(want.size());
}

TEST_CASE("a decoder's past may be empty or left out, in one file or in a folder") {
  const Job job(TinyDecoder(), TinyPrompts(4, 6));
  const std::vector<Port> inputs =
      ParseModel(R"(
      g (int64[B, T] ids, float[2, B, P, 4] a, float[B, P, 4] b) => (float[2, B, A, 4] c, float[B, A, 4] d) {
        c = Concat<axis = -2>(a, new_a)  joined = Concat<axis = 1>(b, new_b)  d = Identity(joined) })",
                 RandomTensors({{"new_a", {2, 1, 1, 4}}, {"new_b", {1, 1, 4}}}))
          .inputs;
  const Tensor ids = TinyPrompts(3, 5).at("ids");
  const Tensor a(Type::kFloat, {3, 2, 1, 0, 4}), b(Type::kFloat, {3, 0, 4});
  const auto open = [&](const Tensors& arrays) {
    return Samples::Open(job.Save("data.npz", WriteNpz(arrays)), inputs);
  };

  for (const Samples& samples : {open({{"ids", ids}, {"a", a}, {"b", b}}), open({{"ids", ids}}),
                                 Samples::Open(job.Save("ids.npy", WriteNpy(ids)), inputs)}) {
    CHECK(samples.size() == 3);
    CHECK(samples[2].at("a").shape() == Shape{2, 1, 0, 4});
    CHECK(samples[2].at("b").shape() == Shape{1, 0, 4});
  }
  std::filesystem::create_directory(job.folder / "files");
  job.Save("files/0.npz", WriteNpz({{"ids", ids}}));
  CHECK(Samples::Open({job.folder / "files", "files"}, inputs)[0].at("a").shape() ==
        Shape{2, 3, 0, 4});
  CHECK_REJECTS(open({{"ids", ids}, {"b", b}}), "no array named 'a'");
  CHECK_REJECTS(open({{"ids", ids}, {"a", a}, {"b", b.Reshaped({0, 3, 4})}}), "no samples for 'b'");
  CHECK_REJECTS(open({{"ids", Tensor(Type::kInt64, {3, 0})}}), "is empty");
}

TEST_CASE("a past whose other sizes are open must be given") {
  const Model model =
      ParseModel(R"(g (float[B, 1, W] x, float[B, P, W] past) => (float[B, A, W] y) {
      y = Concat<axis = 1>(past, x) })");

  CHECK_FALSE(model.inputs[0].empty_shape);
  CHECK_FALSE(model.inputs[1].empty_shape);
}

TEST_CASE("what was calibrated with an empty past is as accurate with a full one") {
  const Job job(
      OnnxBytes(R"(
      g (float[1, T, 16] x, float[1, P, 16] past) => (float[1, A, 16] y, float[1, P, 16] z) {
        k = MatMul(x, first)  all = Concat<axis = 1>(past, k)
        y = MatMul(all, second)  z = MatMul(past, third) })",
                RandomTensors({{"first", {16, 16}}, {"second", {16, 16}}, {"third", {16, 16}}}, 0,
                              0.25F)),
      RandomTensors({{"x", {32, 6, 16}}, {"past", {32, 0, 16}}}));

  const PlanResult result = job.Plan({{"activation_bits", "8"}});

  CHECK(job.Sqnr(result, RandomTensors({{"x", {1, 3, 16}}, {"past", {1, 5, 16}}}, 9)) > 30);
}

TEST_CASE("a decoder is planned for the KL of its logits, with its weights alone in blocks") {
  Job job(TinyDecoder(), TinyPrompts(32, 16));
  const Tensors unseen = TinyPrompts(16, 16, 1);
  job.request.eval = job.Save("eval.npz", WriteNpz(unseen));

  const PlanResult result = job.Plan({{"max_size", "55kB"}});

  const Plan& plan = result.plan;
  CHECK(result.profile.key.metric == Metric::kKl);
  CHECK(std::ranges::all_of(plan.grids, &GridPlan::is_float));
  for (const WeightPlan& weight : plan.weights) CHECK(weight.format.block_size == 64);
  REQUIRE(plan.measured->noise.size() == 1);
  CHECK(plan.measured->noise[0].first == "scores");
  CHECK(std::ranges::any_of(plan.notes, [](const std::string& note) {
    return note.starts_with("The model is a decoder. Its error is that of 'scores'");
  }));
  const double kl = KlOfScores(job, result, WithoutMemory(unseen));
  CHECK(plan.measured->kl->value / kl == doctest::Approx(1).epsilon(0.01));
  CHECK(plan.error() / kl == doctest::Approx(1).epsilon(0.25));
}

TEST_CASE("a decoder's agreement is bounded by all its tokens, and not by each run's first") {
  Job job(TinyDecoder(), TinyPrompts(8, 16));
  job.request.eval = job.Save("eval.npz", WriteNpz(TinyPrompts(64, 32, 1)));

  const Estimate lost = job.Plan({{"weight_bits", "4"}}).plan.measured->disagreement.value();

  // Among 2,048 tokens, the count of changes has about this standard error.
  const double error = std::sqrt(lost.value / 2048);
  CHECK(lost.bound > lost.value + 0.5 * error);
  CHECK(lost.bound < lost.value + 4 * error);
}

TEST_CASE("padding changes none of a decoder's reported figures") {
  Job job(TinyDecoder(), TinyPrompts(8, 16));
  const auto measured = [&](int64_t padding) {
    job.request.eval = job.Save("eval.npz", WriteNpz(TinyPrompts(8, 6, 1, padding)));
    return job.Plan({{"weight_bits", "3"}}).plan.measured.value();
  };

  const Accuracy plain = measured(0);
  const Accuracy padded = measured(20);

  CHECK(padded.kl->value == doctest::Approx(plain.kl->value));
  CHECK(padded.disagreement->value == doctest::Approx(plain.disagreement->value));
  CHECK(padded.noise[0].second.value == doctest::Approx(plain.noise[0].second.value));
}

TEST_CASE("a mask's last columns are those of the step, and long tokens are shortened") {
  const Tensors run = {{kAttentionMask, Tensor::Int64s({0, 1, 1, 0, 1, 0, 1, 1}).Reshaped({2, 4})}};
  const Tensor input = FloatTensor({2, 3, 1}, {-900, 1, 7, 7, 2, 2});

  CHECK(TokenPositions(run, input, 6) == Ints{0, 1, 4, 5});
  CHECK(LargestDifference(TokenRows(run, input), FloatTensor({4, 1}, {-6, 1, 2, 2})) < 1e-5);
}

TEST_CASE("a decoder's defaults yield to the request") {
  const Job job(TinyDecoder(), TinyPrompts(4, 6));
  const auto key = [&](const OptionList& options) {
    return Prepare(job.model, job.With(options), {}).key;
  };

  CHECK(key({{"block_size", "32"}}).block_size == 32);
  CHECK(key({{"activation_bits", "float"}}).block_size == 64);
  CHECK(key({{"activation_bits", "8"}}).block_size == 0);
  CHECK(key({{"max_latency", "80%"}}).block_size == 0);
  CHECK(key({{"min_sqnr", "20"}}).metric == Metric::kSqnr);
}

TEST_CASE("a stream's state counts as error where nothing scores a vocabulary") {
  const Job job(
      OnnxBytes(
          R"(g (float[1, T, 8] x, float[1, P, 8] past) => (float[1, A, 8] all, float[1, A, 32] y) {
                    k = MatMul(x, first)  all = Concat<axis = 1>(past, k)  y = MatMul(all, second) })",
          RandomTensors({{"first", {8, 8}}, {"second", {8, 32}}})),
      RandomTensors({{"x", {4, 3, 8}}}));

  const PlanningInputs inputs = Prepare(job.model, job.request, {});

  CHECK_FALSE(inputs.analyzed.is_decoder);
  REQUIRE(inputs.outputs.parts.size() == 2);
  CHECK(inputs.outputs.parts[0].name == "all");
}

}  // namespace
}  // namespace quantplan
