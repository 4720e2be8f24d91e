#include <sstream>

#include "src/data/npy.h"
#include "src/quantplan.h"
#include "src/store/tensor_store.h"
#include "tests/language/tiny_model.h"
#include "tests/support/checks.h"
#include "tests/support/models.h"

namespace quantplan {
namespace {

struct GgufJob {
  explicit GgufJob(const TinyModel& model = {}) {
    std::vector<int64_t> tokens;
    for (const char letter : RandomWords(4096, 1)) tokens.push_back(letter);
    request.model = model.Write(folder / "model.gguf");
    request.calib = {folder / "tokens.npy"};
    WriteFile(request.calib.path, WriteNpy(Tensor::Int64s(tokens)));
    request.context = 32;
    request.threads = 1;
    SetOption("max_bits_per_weight", "5.5", request);
  }

  ScratchFolder folder;
  Request request;
};

std::string WrittenGguf(const PlanResult& result) {
  std::ostringstream bytes;
  result.streamed_files.at("model.gguf")(bytes);
  return bytes.str();
}

TEST_CASE("a GGUF's plan knows its file's size, and about its KL") {
  for (const bool is_tied : {true, false}) {
    CAPTURE(is_tied);
    const GgufJob job({.type = GGML_TYPE_F16, .is_tied = is_tied});
    const PlanResult result = PlanModel(job.request);
    CHECK(result.plan.totals.at(kFileSize) == WrittenGguf(result).size());
    CHECK(result.plan.error() / result.plan.measured->kl->value ==
          doctest::Approx(1).epsilon(0.15));
  }
}

TEST_CASE("each matrix is priced at the KL that it causes alone, a tied table by both its uses") {
  GgufJob job;
  job.request.cache = job.folder / "cache";
  for (const std::string name :
       {"token_embd", "blk.0.attn_q", "blk.0.attn_k", "blk.0.attn_v", "blk.0.attn_output",
        "blk.0.ffn_gate", "blk.0.ffn_up", "blk.0.ffn_down", "blk.1.ffn_down"}) {
    CAPTURE(name);
    job.request.goal = {.pins = {ParsePin("*=float"), ParsePin(name + ".weight=Q4_0")}};
    const Plan plan = PlanModel(job.request).plan;
    CHECK(plan.error() / plan.measured->kl->value == doctest::Approx(1).epsilon(0.15));
  }
}

TEST_CASE("a run that is stopped anywhere goes on from its cache, to the same file") {
  GgufJob job;
  const std::string want = WrittenGguf(PlanModel(job.request));
  job.request.cache = job.folder / "cache";
  job.request.threads = 2;
  struct Stopped {};
  std::map<std::string, int> runs_of_step;
  // Each run is stopped at the first step of a sweep that no run has come to before.
  const auto stop = [&](std::string_view stage, int done, int total) {
    const bool is_sweep = stage == "Running the float model" || stage == "Measuring blocks";
    if (is_sweep && done < total && ++runs_of_step[std::format("{} {}", stage, done)] == 1)
      throw Stopped();
  };
  std::optional<PlanResult> result;
  while (!result) {
    try {
      result = PlanModel(job.request, stop);
    } catch (const Stopped&) {
      continue;
    }
  }
  CHECK(runs_of_step.size() == 6);
  for (const auto& [step, runs] : runs_of_step) CHECK_MESSAGE(runs == 2, step);
  CHECK(WrittenGguf(*result) == want);
  CHECK_FALSE(result->plan.cached);
  CHECK(PlanModel(job.request).plan.cached);
}

TEST_CASE("a store keeps its entries by key, and notices damage") {
  const ScratchFolder folder;
  const std::vector<float> values = {1, 2, 3};
  TensorStore(folder / "cache", "key", {}).WriteValues("entry", values);
  CHECK_FALSE(TensorStore(folder / "cache", "other", {}).Has("entry"));
  const TensorStore store(folder / "cache", "key", {});
  CHECK(store.ReadValues<std::vector<float>>("entry") == values);

  for (const auto& file : std::filesystem::recursive_directory_iterator(folder / "cache")) {
    if (file.path().filename() == "entry") WriteFile(file, "x" + ReadFile(file).substr(1));
  }
  CHECK_REJECTS(store.Map("entry"), "was damaged");
  CHECK_FALSE(store.Has("entry"));
}

}  // namespace
}  // namespace quantplan
