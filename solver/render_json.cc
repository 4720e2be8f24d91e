#include <nlohmann/json.hpp>
#include <utility>

#include "solver/request.h"

namespace gp {
namespace {

using Json = nlohmann::ordered_json;

// The names differ already, so this skips the search that makes ordered insertion quadratic.
void Append(Json& object, const std::string& name, Json value) {
  object.get_ref<Json::object_t&>().emplace_back(name, std::move(value));
}

Json EmptyObject(std::size_t capacity) {
  Json object = Json::object();
  object.get_ref<Json::object_t&>().reserve(capacity);
  return object;
}

Json Object(const std::vector<NamedValue>& values) {
  Json object = EmptyObject(values.size());
  for (const auto& [name, value] : values) Append(object, name, value);
  return object;
}

Json TermSensitivitiesOf(const Solution& solution) {
  Json constraints = EmptyObject(solution.term_sensitivities.size());
  for (std::size_t i = 0; const auto& [lhs, rhs] : solution.term_sensitivities) {
    Append(constraints, solution.constraint_sensitivities[i++].name, {{"lhs", lhs}, {"rhs", rhs}});
  }
  return {{"objective", solution.objective_term_sensitivities},
          {"constraints", std::move(constraints)}};
}

void AddSolution(const Solution& solution, double seconds, Json& json) {
  json["status"] = StatusName(solution.status);
  json["cost"] = solution.cost;  // JSON has null for NaN and infinity.
  json["iterations"] = solution.iterations;
  json["solve_seconds"] = seconds;
  json["warnings"] = solution.warnings;
  if (solution.nodes > 0) {
    json["bound"] = solution.bound;
    json["gap"] = solution.gap;
    json["nodes"] = solution.nodes;
  }
  json["variables"] = Object(solution.variables);
  json["constant_sensitivities"] = Object(solution.constant_sensitivities);
  json["constraint_sensitivities"] = Object(solution.constraint_sensitivities);
  if (solution.solved()) {
    json["term_sensitivities"] = TermSensitivitiesOf(solution);
    Json exponents = EmptyObject(solution.cost_model.factors.size());
    for (const auto& [name, power] : solution.cost_model.factors) Append(exponents, name, power);
    json["cost_model"] = {{"c", solution.cost_model.coefficient}, {"e", std::move(exponents)}};
    json["free_variable_sensitivity"] = solution.free_variable_sensitivity;
  }
  if (solution.status == Status::kInfeasible) json["conflicts"] = Json::array();
  for (const auto& [name, factor] : solution.conflicts) {
    json["conflicts"].push_back({{"constraint", name}, {"relaxation", factor}});
  }
  if (solution.status == Status::kUnbounded) json["runaway"] = Object(solution.runaway);
  for (const auto& [cost, count, variables] : solution.optima) {
    json["optima"].push_back({{"cost", cost}, {"count", count}, {"variables", Object(variables)}});
  }
  for (const LocalStep& step : solution.history) {
    json["history"].push_back({{"cost", step.cost},
                               {"violation", step.violation},
                               {"iterations", step.iterations},
                               {"feasibility_step", step.feasibility_step}});
  }
}

}  // namespace

std::string RenderJson(const Result& result) {
  constexpr std::size_t kMostFields = 20;
  Json json = EmptyObject(kMostFields);
  json["format"] = 1;
  if (result.IsSweep()) {
    json["status"] = StatusName(result.OverallStatus());
    json["solve_seconds"] = result.seconds;
    json["warnings"] = result.Warnings();
    for (const auto& [constants, solution] : result.points) {
      Json& point = json["points"].emplace_back(EmptyObject(kMostFields));
      point["constants"] = Object(constants);
      AddSolution(solution, solution.seconds, point);
    }
  } else {
    AddSolution(result.points[0].solution, result.seconds, json);
  }
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace gp
