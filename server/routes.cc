#include "server/routes.h"

#include <nlohmann/json.hpp>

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

}  // namespace

const std::vector<Route>& Routes() {
  static const std::vector<Route> kRoutes = {
      {"/plan", {"model", "calib", "eval", "labels"}, AnswerPlan},
  };
  return kRoutes;
}

Reply Problem(int status, const std::string& detail) {
  return ProblemWith(status, detail, Json::object());
}

}  // namespace quantplan
