#include <doctest/doctest.h>
#include <sys/wait.h>

#include <cmath>
#include <format>
#include <nlohmann/json.hpp>

#include "src/data/npy.h"
#include "tests/support/job.h"

namespace quantplan {
namespace {

using doctest::Contains;

struct Shell {
  // Runs in the job's folder, and returns the exit code.
  int Run(const std::string& arguments) {
    const std::string command = std::format("cd '{}' && '{}' {} >stdout 2>stderr",
                                            (job.folder / "").string(), BINARY, arguments);
    const int status = std::system(command.c_str());  // NOLINT(bugprone-command-processor)
    out = ReadFile(job.folder / "stdout");
    err = ReadFile(job.folder / "stderr");
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  }

  Job job = SmallJob(32);
  std::string out, err;
};

TEST_CASE_FIXTURE(Shell, "plan writes its files, and a failure leaves them as they were") {
  REQUIRE(Run("plan model.onnx --calib calib.npz --max-weights 75% -o out --json") == 0);
  const std::string plan = ReadFile(job.folder / "out/plan.json");
  CHECK(out == plan);
  for (const char* name : {"model.onnx", "profile.json", "report.html", "weights.npz"}) {
    CHECK(std::filesystem::file_size(job.folder / "out" / name) > 0);
  }

  CHECK(Run("plan model.onnx --calib calib.npz --max-weights 263 -o out") == 3);
  CHECK(out == Contains("the nearest value that can be met is 264"));
  CHECK(Run("plan out/model.onnx -o out") == 2);
  CHECK(ReadFile(job.folder / "out/plan.json") == plan);

  CHECK(Run("plan out/profile.json --max-weights 60%") == 0);
  CHECK(out == Contains("--max-weights: each 1% more bytes lowers the error"));
}

TEST_CASE_FIXTURE(Shell, "bad input exits with 2, names the cause and writes nothing") {
  job.Save("cut.onnx", job.model.substr(0, job.model.size() / 2));
  job.Save("nhwc.npy", WriteNpy(RandomTensor({4, 8, 8, 3})));
  const Tensor spoilt = RandomTensor({4, 3, 8, 8});
  spoilt.floats()[400] = NAN;
  job.Save("nan.npy", WriteNpy(spoilt));
  const OptionList causes = {{"cut.onnx", "truncated"},
                             {"missing.onnx", "No such file"},
                             {"model.onnx --calib nhwc.npy", "NHWC"},
                             {"model.onnx --calib nan.npy", "NaN"},
                             {"model.onnx --max-weights 40KiBs", "'40KiBs'"},
                             {"model.onnx --pin stme=8", "stme"},
                             {"model.onnx --weight-bits 12", "--target generic"},
                             {"model.onnx --calib calib.npz --max-drop 1", "--labels"},
                             {"model.onnx --fast", "--fast"}};
  for (const auto& [arguments, cause] : causes) {
    CAPTURE(arguments);
    CHECK(Run("plan -o out " + arguments) == 2);
    CHECK(err == Contains(cause.c_str()));
    CHECK(out.empty());
    CHECK(!std::filesystem::exists(job.folder / "out"));
  }
}

TEST_CASE_FIXTURE(Shell, "sweep prints a frontier that falls as the size grows") {
  REQUIRE(Run("sweep model.onnx --calib calib.npz --target generic --points 6 --json") == 0);

  const auto points = nlohmann::json::parse(out)["points"];
  REQUIRE(points.size() == 6);
  for (size_t i = 1; i < points.size(); ++i) {
    CHECK(points[i]["totals"]["weight_bytes"] > points[i - 1]["totals"]["weight_bytes"]);
    CHECK(points[i]["predicted"]["kl"] < points[i - 1]["predicted"]["kl"]);
  }
}

TEST_CASE_FIXTURE(Shell, "inspect says why each attribute holds") {
  REQUIRE(Run("inspect model.onnx") == 0);
  CHECK(out == Contains("Conv+Relu"));
  CHECK(out == Contains("Flatten only moves the values of h"));
}

}  // namespace
}  // namespace quantplan
