#include <fstream>

#include "src/base/process.h"
#include "src/language/head.h"
#include "src/language/input_rounding.h"
#include "src/language/stage.h"
#include "tests/language/tiny_model.h"
#include "tests/support/checks.h"
#include "tests/support/matrices.h"

namespace quantplan {
namespace {

constexpr int kTestContext = 64;

Matrix LogitsOf(const gguf::File& file, const gguf::Decoder& decoder, const Tokens& tokens) {
  Matrix stream = Embed(file.tensors().at(decoder.table), tokens);
  for (const gguf::Stage& stage : decoder.stages)
    RunStage(decoder, stage, file.tensors(), {}, stream);
  return Logits(file.tensors().at(decoder.head), stream.View());
}

// The log probabilities that llama-perplexity saves, for the second half of its first window.
Matrix LlamaLogProbabilities(const InputFile& model, const InputFile& text,
                             const ScratchFolder& folder) {
  const auto program = FindProgram("llama-perplexity");
  REQUIRE_MESSAGE(program, "./dev test puts llama.cpp's programs on the PATH");
  const std::string context = std::to_string(kTestContext);
  REQUIRE(RunProgram({*program,
                      "-m",
                      model.path,
                      "-f",
                      text.path,
                      "-c",
                      context,
                      "-b",
                      context,
                      "--chunks",
                      "1",
                      "-t",
                      "1",
                      "-fa",
                      "off",
                      "-ctk",
                      "f32",
                      "-ctv",
                      "f32",
                      "--kl-divergence-base",
                      folder / "base"},
                     folder / "log"));
  std::ifstream file(folder / "base", std::ios::binary);
  const auto read = [&]<typename T>(T value) {
    file.read(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  };
  // After a mark come the context, the vocabulary, the number of windows, and their tokens.
  file.ignore(12);
  Matrix rows(kTestContext / 2 - 1, read(int32_t{}));
  file.ignore(4 + 4 * kTestContext);
  for (int64_t t = 0; t < rows.rows; ++t) {
    const float step = read(float{});
    const float least = read(float{});
    for (float& value : rows.Row(t)) value = least + step * static_cast<float>(read(uint16_t{}));
    file.ignore(2 * (rows.columns % 2));
  }
  REQUIRE(file);
  return rows;
}

TEST_CASE("the lowered graph gives llama.cpp's logits") {
  const std::vector<TinyModel> models = {
      {},
      {.type = GGML_TYPE_F16, .vectors = {{"rope_freqs.weight", 8}, {"blk.1.ffn_up.bias", 256}}},
      {.keys = {{"rope.scaling.type", "linear"}, {"rope.scaling.factor", 4.0F}}},
      {.architecture = "qwen2", .is_tied = false, .keys = {{"rope.freq_base", 1e6F}}},
      {.architecture = "qwen3", .type = GGML_TYPE_BF16, .head_width = 32},
      {.architecture = "qwen3",
       .keys = {{"rope.scaling.type", "yarn"},
                {"rope.scaling.factor", 4.0F},
                {"rope.scaling.original_context_length", 256U}}}};
  // For 16-bit weights, llama.cpp may round their inputs to the same type.
  const std::map<ggml_type, double> tolerances = {
      {GGML_TYPE_F32, 5e-4}, {GGML_TYPE_F16, 5e-3}, {GGML_TYPE_BF16, 5e-2}};
  for (size_t i = 0; i < models.size(); ++i) {
    CAPTURE(i);
    const ScratchFolder folder;
    const gguf::File file(models[i].Write(folder / "model.gguf"));
    const InputFile text{folder / "text.txt"};
    WriteFile(text.path, RandomWords(200, 1));
    const gguf::Decoder decoder = gguf::Lower(file, kTestContext);

    const Matrix logits =
        LogitsOf(file, decoder, TokensOf(ReadWindows(text, file, decoder).First(1)));

    const Matrix want = LlamaLogProbabilities(file.source(), text, folder);
    Matrix got(want.rows, want.columns);
    for (int64_t t = 0; t < got.rows; ++t) {
      const std::span<const float> row = logits.Row(kTestContext / 2 + t);
      double sum = 0;
      for (const float logit : row) sum += std::exp(logit);
      for (int64_t v = 0; v < got.columns; ++v)
        got(t, v) = row[v] - static_cast<float>(std::log(sum));
    }
    CHECK(LargestDifference(got, want) < tolerances.at(models[i].type));
  }
}

TEST_CASE("a block's gradient agrees with finite differences") {
  for (const char* architecture : {"llama", "qwen2", "qwen3"}) {
    CAPTURE(architecture);
    const ScratchFolder folder;
    const gguf::File file(TinyModel{architecture}.Write(folder / "model.gguf"));
    const gguf::Decoder decoder = gguf::Lower(file, 16);
    const gguf::Stage& stage = decoder.stages[1];
    const Matrix input = RandomMatrix(16, 64, 1), cotangent = RandomMatrix(16, 64, 2);
    const Matrix direction = RandomMatrix(16, 64, 3);
    const auto along = [&](float step) {
      Matrix stream = input;
      AddTo(stream.values, direction.values, step);
      RunStage(decoder, stage, file.tensors(), {}, stream);
      return Dot(stream.values, cotangent.values);
    };

    const auto run =
        StageGradients(decoder, stage, file.tensors()).Take(input.View(), cotangent.View());

    CHECK(Dot(run.gradients.at(stage.input).floats(), direction.values) ==
          doctest::Approx((along(0.005F) - along(-0.005F)) / 0.01).epsilon(0.01));
  }
}

TEST_CASE("a cotangent's mean squared effect is the KL divergence") {
  const Matrix logits = RandomMatrix(1, 50, 1), change = RandomMatrix(1, 50, 2);
  Matrix changed = logits;
  AddTo(changed.values, change.values, 0.05F);
  std::mt19937 random(0);
  double mean = 0;
  constexpr int kDraws = 4000;
  for (int draw = 0; draw < kDraws; ++draw) {
    std::vector<float> v = logits.values;
    DrawCotangent(1, random, v);
    mean += std::pow(0.05 * Dot(v, change.values), 2) / kDraws;
  }
  CHECK(mean / ScoreToken(logits.values, changed.values, 0).kl == doctest::Approx(1).epsilon(0.05));
}

TEST_CASE("inputs are rounded as ggml rounds them to Q8_0, in the graph and in memory") {
  const Tensor input = RandomTensor({3, 64}, 1);
  std::vector<char> bytes(ggml_row_size(GGML_TYPE_Q8_0, input.size()));
  const Tensor want(Type::kFloat, input.shape());
  const ggml_type_traits* traits = ggml_get_type_traits(GGML_TYPE_Q8_0);
  traits->from_float_ref(input.floats().data(), bytes.data(), input.size());
  traits->to_float(bytes.data(), want.floats().data(), input.size());
  // ggml stores the scale in 16 bits. Rounding itself moves values by up to 0.01.
  constexpr double kTolerance = 0.002;

  const Tensor rounded = input.Clone();
  RoundInputs(32, rounded.floats());
  CHECK(LargestDifference(rounded, want) < kTolerance);

  const Tensor identity(Type::kFloat, {64, 64});
  for (int i = 0; i < 64; ++i) identity.floats()[i * 65] = 1;
  Model model =
      ParseModel("g (float[3, 64] x) => (float[3, 64] y) { y = Gemm(x, w) }", {{"w", identity}});
  RoundLayerInputs({{"w", {GGML_TYPE_Q4_0, {64, 64}}}}, model);
  CHECK(LargestDifference(RunModel(model, {{"x", input}}).at("y"), want) < kTolerance);
}

TEST_CASE("a model that llama.cpp would run in another way is refused by name") {
  const ScratchFolder folder;
  const auto lower = [&](const TinyModel& model) {
    return gguf::Lower(gguf::File(model.Write(folder / "model.gguf")), 16);
  };
  CHECK_REJECTS(lower({.architecture = "gemma3"}), "has the architecture 'gemma3'");
  CHECK_REJECTS(lower({.type = GGML_TYPE_Q8_0}), "already quantized (blk.0.attn_k.weight is q8_0)");
  CHECK_REJECTS(lower({.keys = {{"expert_count", 8U}}}), "a mixture of experts");
  CHECK_REJECTS(lower({.keys = {{"rope.scaling.type", "longrope"}}}),
                "rope.scaling.type = longrope");
  CHECK_REJECTS(lower({.keys = {{"block_count", 3U}}}), "lacks the tensor blk.2.attn_norm.weight");
  CHECK_REJECTS(lower({.keys = {{"block_count", "two"}}}), "is not a number");
  CHECK_REJECTS(lower({.keys = {{"feed_forward_length", 99U}}}), "its metadata calls for [99, 64]");
  CHECK_REJECTS(lower({.vectors = {{"blk.0.ssm_a", 4}}}), "has the tensor blk.0.ssm_a");
}

TEST_CASE("a cut file is refused, and a damaged one is refused or read") {
  const ScratchFolder folder;
  const InputFile path = TinyModel{.feed_forward_width = 32}.Write(folder / "model.gguf");
  const std::string whole = ReadFile(path.path);
  const int64_t header = gguf::File(path).WrittenHeaderBytes();
  std::mt19937 random(0);
  for (const size_t size : {4UL, 20UL, 100UL, header - 200UL, whole.size() / 2, whole.size() - 1}) {
    CAPTURE(size);
    WriteFile(path.path, whole.substr(0, size));
    CHECK_REJECTS(gguf::File(path), "cut short");
  }
  int refused = 0;
  for (int trial = 0; trial < 400; ++trial) {
    std::string damaged = whole;
    damaged[4 + random() % (header - 4)] = static_cast<char>(random());
    WriteFile(path.path, damaged);
    try {
      const gguf::Decoder decoder = gguf::Lower(gguf::File(path), 16);
      CHECK(decoder.vocabulary == 259);
    } catch (const InputError&) {
      ++refused;
    }
  }
  CHECK(refused > 100);
}

}  // namespace
}  // namespace quantplan
