#include <doctest/doctest.h>

#include <algorithm>

#include "src/base/score_command.h"
#include "src/base/text.h"
#include "tests/support/checks.h"
#include "tests/support/job.h"

namespace quantplan {
namespace {

using doctest::Contains;

// Scores a file by its KL from the float model, with a minus sign.
struct Scored {
  double Score(const std::string& bytes) const {
    return -job.Kl({.model_files = {{"model.onnx", bytes}}}, feed);
  }

  PlanResult Search(const OptionList& options) {
    Request request = job.With(options);
    request.score = [this](const std::filesystem::path& model) {
      return scores.emplace_back(Score(ReadFile(model)));
    };
    scores.clear();
    return PlanModel(request);
  }

  Job job = SmallJob();
  Tensors feed = RandomTensors({{"x", {128, 3, 8, 8}}}, 5);
  std::vector<double> scores;
};

TEST_CASE_FIXTURE(Scored, "the written model keeps the user's score, in at most ten runs of it") {
  double smaller = 0;
  for (const char* limit : {"-0.01", "-0.001", "-0.0001", "-1e-7"}) {
    CAPTURE(limit);
    const PlanResult result = Search({{"min_score", limit}});
    REQUIRE(result.plan.feasible());
    const UserScore& score = result.plan.score.value();

    CHECK(Score(result.model_files.at("model.onnx")) == score.of_plan);
    CHECK(score.of_plan >= std::stod(limit));
    CHECK(score.of_float == scores[0]);
    CHECK(score.runs() == std::ssize(scores));
    CHECK(scores.size() <= 10);
    CHECK(result.plan.totals.at(kWeights) > smaller);
    smaller = result.plan.totals.at(kWeights);
  }
}

TEST_CASE_FIXTURE(Scored, "a score that every plan keeps gives the smallest") {
  const PlanResult result = Search({{"min_score", "-100"}});

  CHECK(result.plan.totals.at(kFlash) == job.Plan({{"minimize", "flash"}}).plan.totals.at(kFlash));
  CHECK(scores.size() <= 4);
}

TEST_CASE_FIXTURE(Scored, "a score holds beside limits on size and accuracy") {
  const PlanResult both = Search({{"min_score", "-100"}, {"max_kl", "0.001"}});
  CHECK(both.plan.measured->kl->bound <= 0.001);

  const Plan refused = Search({{"min_score", "-1e-7"}, {"max_weights", "60%"}}).plan;
  REQUIRE(refused.conflicts.size() == 1);
  CHECK(refused.conflicts[0].limit == "min_score");
  const std::string nearest = std::format("{}", refused.conflicts[0].nearest);
  CHECK(Search({{"min_score", nearest}, {"max_weights", "60%"}}).plan.feasible());
}

TEST_CASE_FIXTURE(Scored, "a score above the float model's is refused, and that is said") {
  const Plan plan = Search({{"min_score", "1"}}).plan;

  CHECK_FALSE(plan.feasible());
  CHECK(plan.warnings.back() == Contains("the float model itself scores only"));
  CHECK(scores.size() <= 5);
}

TEST_CASE("a score that ignores its model is remarked on") {
  const Plan plan = SmallJob(16).Plan({{"score", "echo 1; true"}, {"min_score", "1"}}).plan;

  CHECK(Join(plan.warnings) ==
        Contains("every candidate scored exactly what the float model does"));
}

TEST_CASE("--score and --min-score need each other") {
  const Job job = SmallJob(8);

  CHECK_THROWS_WITH(std::ignore = job.Plan({{"score", "true"}}), Contains("needs --min-score"));
  CHECK_THROWS_WITH(std::ignore = job.Plan({{"min_score", "1"}}), Contains("needs --score"));
}

TEST_CASE("a score command gets the path as an argument, whatever is in it") {
  const ScratchFolder folder;
  const std::filesystem::path model = folder / "a b; echo 7 $(echo 8) '\".onnx";
  WriteFile(model, "loading\nmAP=0.25\n");

  CHECK(RunScoreCommand("cat", model) == 0.25);
}

TEST_CASE("the score is the number that ends the standard output") {
  const auto printing = [](const std::string& text) {
    return RunScoreCommand(std::format("printf -- '{}'; echo 99 >&2; true", text), "model.onnx");
  };
  for (const char* text :
       {"91.5", "3 of 4\\r\\n91.5\\r\\n\\n", "top-1: 91.5 %%", "+9.15e1", "top-1:91.5"})
    CHECK(printing(text) == 91.5);
  CHECK(printing("-2") == -2);
  for (const char* text : {"", "91,5", "nan", "91.5\\ndone", "3/4", "done at 12:30:01"})
    CHECK_THROWS_WITH(printing(text), Contains("did not end its standard output with a number"));
}

TEST_CASE("a score command that fails is quoted") {
  CHECK_THROWS_WITH(RunScoreCommand("echo 1; echo no such data >&2; false", "/model.onnx"),
                    "the --score command failed for /model.onnx. It printed:\n1\nno such data");
}

}  // namespace
}  // namespace quantplan
