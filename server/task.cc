#include "server/task.h"

#include <charconv>
#include <fstream>
#include <nlohmann/json.hpp>
#include <ranges>
#include <thread>

#include "solver/read.h"
#include "solver/request.h"
#include "src/base/errors.h"
#include "src/base/files.h"
#include "src/base/text.h"
#include "src/plan/frontier.h"
#include "src/report/report.h"
#include "src/report/summary.h"

namespace quantplan {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;
using Files = std::map<std::string, std::string>;

constexpr int kMostPoints = 10000;

struct ModelRequest {
  Request request;
  Resource over;  // Empty for the default.
  int points = 17;
};

int AtMostCores(int threads) {
  return std::min(threads, static_cast<int>(std::thread::hardware_concurrency()));
}

int ParsePoints(std::string_view text) {
  int points = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), points);
  if (error != std::errc() || end != text.end() || points < 2 || points > kMostPoints)
    throw InputError("points '{}': expected a whole number from 2 to {}", text, kMostPoints);
  return points;
}

bool IsOfScoreCommand(std::string_view option) { return option == "score" || option == kMinScore; }

// Throws InputError unless a server takes the option.
void RequireServed(const std::string& option) {
  if (IsOfScoreCommand(option)) {
    throw InputError("a server never runs a command, so it takes no '{}': plan on your own machine",
                     option);
  }
  const auto served = FindTaskKind("plan").fields | std::views::transform(&FieldHelp::name);
  if (std::ranges::count(served, option) == 0)
    throw InputError("there is no option '{}': choose from {}", option, Join(served));
}

ModelRequest ToModelRequest(const Task& task) {
  const auto file = [&](const std::string& part) {
    return task.files.contains(part) ? task.files.at(part) : InputFile{};
  };
  ModelRequest parsed{{file("model"), file("calib"), file("eval"), file("labels")}};
  Request& request = parsed.request;
  for (const auto& [name, value] : task.fields) {
    if (task.kind == "sweep" && name == "over") {
      parsed.over = FindSize(value).name;
    } else if (task.kind == "sweep" && name == "points") {
      parsed.points = ParsePoints(value);
    } else {
      if (!task.is_local) RequireServed(name);
      SetOption(name, value, request);
    }
  }
  if (request.target && task.files.contains("target_file"))
    throw InputError("give a target or a target_file, not both");
  request.threads = AtMostCores(request.threads);
  request.target_file = file("target_file");
  request.cache = task.cache;
  request.read_external_data = task.is_local;
  return parsed;
}

gp::Request ToSolverRequest(const Task& task) {
  gp::Request request;
  for (const auto& [name, value] : task.fields) gp::SetOption(request, name, value);
  request.threads = AtMostCores(request.threads);
  return request;
}

Reply Deliver(const Task& task, const Files& files, const StreamedFiles& streamed = {}) {
  if (!task.output.empty()) WriteTogether(task.output, files, streamed);
  const std::string& answer = FindTaskKind(task.kind).answer_file;
  return {200, files.at(answer), ContentTypeOf(answer)};
}

Reply Infeasible(const Profile& profile, const Plan& plan) {
  return Problem(422, Join(DescribeConflicts(plan), " "),
                 {{"conflicts", Json::parse(PlanJson(profile, plan))["conflicts"]}});
}

Reply RunPlan(const Task& task, const Progress& progress) {
  const PlanResult result = PlanModel(ToModelRequest(task).request, progress);
  const Profile& profile = result.profile;
  if (!result.plan.feasible()) return Infeasible(profile, result.plan);
  if (!task.output.empty()) return Deliver(task, FilesOf(result), result.streamed_files);
  if (task.kind == "plan") return Deliver(task, {{"plan.json", PlanJson(profile, result.plan)}});
  return Deliver(task, {{"report.html", ReportHtml(profile, result.plan)}});
}

Reply RunSweep(const Task& task, const Progress& progress) {
  const auto [request, over, points] = ToModelRequest(task);
  const SweepResult result = SweepModel(request, over, points, progress);
  if (!result.plans[0].feasible()) return Infeasible(result.profile, result.plans[0]);
  const Resource swept = SweptSize(over, result.profile.structure.is_gguf());
  Files files = {{"sweep.json", FrontierJson(result.profile, result.plans, swept)}};
  if (!task.output.empty()) files["profile.json"] = WriteProfile(result.profile);
  return Deliver(task, files);
}

Reply RunSolver(const Task& task) {
  gp::Request request = ToSolverRequest(task);
  request.problem = ReadFile(task.files.at("problem").path);
  const gp::Result result = gp::Run(request);
  const std::string json = gp::RenderJson(result);
  const gp::Status status = result.OverallStatus();
  // A sweep is answered in full, with a status for each point.
  if (result.IsSweep() || (status != gp::Status::kInfeasible && status != gp::Status::kUnbounded))
    return Deliver(task, {{"solution.json", json}});
  const char* evidence = status == gp::Status::kInfeasible ? "conflicts" : "runaway";
  return Problem(
      422, std::format("the program is {}", gp::StatusName(status)),
      {{"solver_status", gp::StatusName(status)}, {evidence, Json::parse(json)[evidence]}});
}

std::vector<TaskKind> MakeKinds() {
  std::vector<FieldHelp> plan, solve;
  std::vector<FieldHelp> sweep = {{"over", kOverHelp},
                                  {"points", "How many limits to try; 17 by default"}};
  for (const Option& option : Options()) {
    if (IsOfScoreCommand(option.name)) continue;
    plan.push_back({option.name, option.help, Repeats(option)});
    if (SweepTakes(option.name)) sweep.push_back(plan.back());
  }
  for (const gp::RequestOption& option : gp::RequestOptions())
    solve.push_back({std::string(option.name), std::string(option.help), option.repeats});
  const Names parts = {"model", "calib", "eval", "labels", "target_file"};
  const Names sweep_parts = {"model", "calib", "target_file"};
  return {{"plan", "Plan a model, quantize it and measure the result", parts, plan, "plan.json"},
          {"report", "The same as /plan, answered with the report", parts, plan, "report.html"},
          {"sweep", "Predict the least error at each size", sweep_parts, sweep, "sweep.json"},
          {"solve", "Solve a geometric or signomial program", {"problem"}, solve, "solution.json"}};
}

}  // namespace

const std::vector<TaskKind>& TaskKinds() {
  static const std::vector<TaskKind> kKinds = MakeKinds();
  return kKinds;
}

const TaskKind& FindTaskKind(const std::string& name) {
  const auto kind = std::ranges::find(TaskKinds(), name, &TaskKind::name);
  if (kind == TaskKinds().end()) throw InputError("there is no kind of job called '{}'", name);
  return *kind;
}

bool SweepTakes(std::string_view option) {
  return !option.starts_with("min") && option != "max_kl" && option != "max_drop" &&
         option != "score";
}

// An option that picks or assigns to a name can be given once for each.
bool Repeats(const Option& option) {
  const std::string_view value = option.value_name;
  return value == "GLOB" || value.find('=') != std::string_view::npos;
}

bool IsTargetFile(const fs::path& target) {
  return target.has_extension() || target.has_parent_path();
}

std::string ContentTypeOf(const fs::path& file) {
  static const std::map<fs::path, std::string> kTypes = {{".css", "text/css; charset=utf-8"},
                                                         {".html", "text/html; charset=utf-8"},
                                                         {".js", "text/javascript; charset=utf-8"},
                                                         {".json", "application/json"}};
  const auto type = kTypes.find(file.extension());
  return type == kTypes.end() ? "application/octet-stream" : type->second;
}

std::map<std::string, InputFile> PartsIn(const fs::path& folder) {
  std::map<std::string, InputFile> files;
  for (const fs::path& path : fs::directory_iterator(folder)) {
    const std::string part = path.filename();
    files[part] = {path, std::format("the part '{}'", part)};
  }
  return files;
}

void CheckTask(const Task& task) {
  const std::string& required = FindTaskKind(task.kind).file_parts[0];
  if (!task.files.contains(required))
    throw InputError("there is no {0}: send it as the part '{0}', or as the body", required);
  if (task.kind != "solve") {
    ToModelRequest(task);
    return;
  }
  ToSolverRequest(task);
  if (file_size(task.files.at(required).path) > gp::kMaxProblemBytes)
    throw Refusal(413, std::format("the problem is over {} MiB long", gp::kMaxProblemBytes >> 20));
}

bool RunsModel(const Task& task) {
  if (!task.files.contains("model")) return false;
  std::string start(256, '\0');
  std::ifstream(task.files.at("model").path, std::ios::binary)
      .read(start.data(), std::ssize(start));
  return !LooksLikeProfile(start);
}

Reply RunTask(const Task& task, const Progress& progress) try {
  if (task.kind == "solve") return RunSolver(task);
  return task.kind == "sweep" ? RunSweep(task, progress) : RunPlan(task, progress);
} catch (const std::bad_alloc&) {
  return Aborted(422, "memory_limit", "the job needs more memory than the machine has");
} catch (const std::exception& error) {
  return ProblemOf(error);
}

}  // namespace quantplan
