#include "server/routes.h"

#include <nlohmann/json.hpp>

#include "solver/read.h"
#include "solver/request.h"
#include "src/base/errors.h"
#include "src/base/files.h"
#include "src/base/json_text.h"
#include "src/base/text.h"
#include "src/export/export.h"
#include "src/export/summary.h"
#include "src/quantplan.h"

namespace quantplan {
namespace {

using Json = nlohmann::ordered_json;

Reply ProblemWith(int status, const std::string& detail, const Json& extensions) {
  static const std::map<int, std::string> kTitles = {
      {400, "Bad Request"},           {404, "Not Found"},
      {405, "Method Not Allowed"},    {413, "Content Too Large"},
      {422, "Unprocessable Content"}, {500, "Internal Server Error"}};
  Json json = {{"type", "about:blank"},
               {"title", kTitles.contains(status) ? kTitles.at(status) : "Error"},
               {"status", status},
               {"detail", detail}};
  json.update(extensions);
  return {status, JsonText(json), "application/problem+json"};
}

Reply AnswerPlan(const Call& call) {
  const auto file = [&](const std::string& part) {
    return call.files.contains(part)
               ? InputFile{call.files.at(part), std::format("the part '{}'", part)}
               : InputFile{};
  };
  Request request{file("model"), file("calib"), file("eval"), file("labels")};
  if (!request.model.given())
    throw InputError("there is no model: send it as the part 'model', or as the body");
  for (const auto& [name, value] : call.fields) SetOption(name, value, request);
  const PlanResult result = PlanModel(request);
  const std::string json = PlanJson(result.profile, result.plan);
  if (result.plan.feasible()) return {200, json};
  return ProblemWith(422, Join(DescribeConflicts(result.plan), " "),
                     {{"conflicts", Json::parse(json)["conflicts"]}});
}

Reply AnswerSolve(const Call& call) {
  if (!call.files.contains("problem"))
    throw InputError("there is no problem: send it as the part 'problem', or as the body");
  const std::filesystem::path& file = call.files.at("problem");
  if (file_size(file) > gp::kMaxProblemBytes)
    return Problem(413, std::format("the problem is over {} MiB long", gp::kMaxProblemBytes >> 20));
  gp::Request request{ReadFile(file)};
  for (const auto& [name, value] : call.fields) gp::SetOption(request, name, value);
  const gp::Result result = gp::Run(request);
  const std::string json = gp::RenderJson(result);
  const gp::Status status = result.OverallStatus();
  // A sweep is answered in full, with a status for each point.
  if (result.IsSweep() || (status != gp::Status::kInfeasible && status != gp::Status::kUnbounded))
    return {200, json};
  const char* evidence = status == gp::Status::kInfeasible ? "conflicts" : "runaway";
  return ProblemWith(
      422, std::format("the program is {}", gp::StatusName(status)),
      {{"solver_status", gp::StatusName(status)}, {evidence, Json::parse(json)[evidence]}});
}

}  // namespace

const std::vector<Route>& Routes() {
  static const std::vector<Route> kRoutes = {
      {"/plan", {"model", "calib", "eval", "labels"}, AnswerPlan},
      {"/solve", {"problem"}, AnswerSolve},
  };
  return kRoutes;
}

Reply Problem(int status, const std::string& detail) {
  return ProblemWith(status, detail, Json::object());
}

}  // namespace quantplan
