#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <utility>

#include "solver/internal/text.h"
#include "solver/request.h"

namespace gp {
namespace {

using internal::Printable;
using internal::RoundedNumber;
using internal::Width;
using Row = std::vector<std::string>;
using Format = std::string (*)(double);

// Above this, the free variables' sensitivity puts the fourth decimal of the others in doubt.
constexpr double kDoubtful = 1e-5;

// Seven digits, but all those of a whole number such as an integer variable.
std::string Value(double value) {
  if (std::isnan(value)) return "";
  const std::string rounded = RoundedNumber(value, 7);
  const bool whole = value == std::round(value) && std::abs(value) < 1e13;
  return whole && internal::ParseNumber(rounded) != value ? RoundedNumber(value, 13) : rounded;
}
std::string Exact(double value) { return std::isnan(value) ? "" : internal::ExactNumber(value); }

double ToFourDecimals(double value) { return std::round(value * 1e4) / 1e4; }

std::string Sensitivity(double value) {
  const double rounded = ToFourDecimals(value);
  return rounded == 0 ? "0" : (rounded > 0 ? "+" : "") + Value(rounded);
}

std::string Relaxation(double factor) {
  if (std::isinf(factor)) return "can never hold";
  return factor == 1 ? "as it is" : "x " + RoundedNumber(factor, 10);
}

std::string Direction(double exponent) {
  return (exponent > 0 ? "to infinity, as t^" : "to 0, as t^") + RoundedNumber(exponent, 4);
}

std::string Align(const std::vector<Row>& rows) {
  std::vector<std::size_t> widths(rows[0].size());
  for (const Row& row : rows) {
    for (std::size_t c = 0; c < row.size(); ++c) {
      widths[c] = std::max(widths[c], std::min<std::size_t>(Width(row[c]), 60));
    }
  }
  std::string text;
  for (const Row& row : rows) {
    for (std::size_t c = 0; c < row.size(); ++c) {
      text += row[c] + std::string(widths[c] + 2 - std::min(widths[c], Width(row[c])), ' ');
    }
    text.erase(text.find_last_not_of(' ') + 1) += '\n';
  }
  return text;
}

std::string Section(Row heading, const std::vector<NamedValue>& values, Format format) {
  if (values.empty()) return "";
  std::vector<Row> rows = {std::move(heading)};
  for (const auto& [name, value] : values) rows.push_back({Printable(name), format(value)});
  return "\n" + Align(rows);
}

std::vector<NamedValue> LargestFirst(std::vector<NamedValue> values) {
  std::ranges::stable_sort(values, {},
                           [](const NamedValue& v) { return -std::abs(ToFourDecimals(v.value)); });
  return values;
}

std::string Verdict(Status status) {
  std::string name(StatusName(status));
  if (status == Status::kLocal) return name + " (a better point may exist elsewhere)";
  if (status == Status::kLocallyInfeasible) return name + " (no feasible point found; try a start)";
  if (status == Status::kStalled) return name + " (rounding errors; try a looser tolerance)";
  return name;
}

std::string CostModel(const Monomial& model) {
  std::string text = Value(model.coefficient);
  for (const auto& [name, exponent] : model.factors) {
    if (ToFourDecimals(exponent) != 0) text += " * " + Printable(name) + "^" + Value(exponent);
  }
  return text;
}

// A column for each optimum, so that the points can be compared.
std::string OptimaSection(const std::vector<Optimum>& optima) {
  constexpr std::size_t kMostColumns = 6;
  if (optima.size() < 2) return "";
  std::vector<Row> rows = {{"optimum"}, {"cost"}, {"starts"}};
  for (const NamedValue& variable : optima[0].variables) rows.push_back({Printable(variable.name)});
  for (std::size_t i = 0; i < std::min(optima.size(), kMostColumns); ++i) {
    rows[0].push_back(std::to_string(i + 1) + " of " + std::to_string(optima.size()));
    rows[1].push_back(Value(optima[i].cost));
    rows[2].push_back(std::to_string(optima[i].count));
    for (std::size_t row = 3; const NamedValue& variable : optima[i].variables) {
      rows[row++].push_back(Value(variable.value));
    }
  }
  return "\n" + Align(rows);
}

std::string Gap(const Solution& solution) {
  if (std::isnan(solution.gap)) return "none is proven";
  return RoundedNumber(solution.gap, 2) + " (no cost is better than " + Value(solution.bound) + ")";
}

std::string Describe(const Solution& solution) {
  std::vector<Row> head = {{"status", Verdict(solution.status)}};
  if (!std::isnan(solution.cost)) head.push_back({"cost", Value(solution.cost)});
  if (!solution.cost_model.factors.empty()) {
    head.push_back({"cost nearby", CostModel(solution.cost_model)});
  }
  head.push_back({"iterations", std::to_string(solution.iterations)});
  if (solution.nodes > 0) head.push_back({"nodes", std::to_string(solution.nodes)});
  if (solution.nodes > 0 && !std::isnan(solution.cost)) head.push_back({"gap", Gap(solution)});
  for (const std::string& warning : solution.warnings) head.push_back({"warning", warning});
  if (solution.free_variable_sensitivity > kDoubtful) {
    head.push_back({"warning", "sensitivities may be off by " +
                                   RoundedNumber(solution.free_variable_sensitivity, 1)});
  }
  return Align(head) + Section({"variable", "value"}, solution.variables, Value) +
         Section({"constant", "sensitivity"}, LargestFirst(solution.constant_sensitivities),
                 Sensitivity) +
         Section({"constraint", "sensitivity"}, LargestFirst(solution.constraint_sensitivities),
                 Sensitivity) +
         Section({"conflict", "least relaxation"}, solution.conflicts, Relaxation) +
         Section({"variable", "runs away"}, solution.runaway, Direction) +
         OptimaSection(solution.optima);
}

// A heading, then a row for each point. Those without a solution have empty cells.
std::vector<Row> Grid(const Result& result, Format format, bool with_sensitivities) {
  std::vector<Row> rows(1 + result.points.size());
  const auto add_columns = [&](const std::string& prefix, const auto& values_of) {
    // By name, since a sweep over a size gives its points different variables.
    std::unordered_map<std::string, std::size_t> columns;
    for (std::size_t i = 1; const SweepPoint& point : result.points) {
      for (const auto& [name, value] : values_of(point)) {
        const auto [column, is_new] = columns.try_emplace(name, rows[0].size());
        if (is_new) rows[0].push_back(Printable(prefix + name));
        rows[i].resize(rows[0].size());
        rows[i][column->second] = format(value);
      }
      ++i;
    }
    for (Row& row : rows) row.resize(rows[0].size());
  };
  add_columns("", [](const SweepPoint& point) -> auto& { return point.constants; });
  rows[0].insert(rows[0].end(), {"status", "cost"});
  for (std::size_t i = 1; const auto& [constants, solution] : result.points) {
    rows[i].emplace_back(StatusName(solution.status));
    rows[i++].push_back(format(solution.cost));
  }
  add_columns("", [](const SweepPoint& point) {
    if (point.solution.nodes == 0) return std::vector<NamedValue>();
    return std::vector<NamedValue>{{"gap", point.solution.gap}};
  });
  add_columns("", [](const SweepPoint& point) -> auto& { return point.solution.variables; });
  if (with_sensitivities) {
    add_columns("sensitivity:", [](const SweepPoint& point) -> auto& {
      return point.solution.constant_sensitivities;
    });
  }
  return rows;
}

// The apostrophe keeps a spreadsheet from running a name as a formula.
std::string CsvName(std::string name) {
  if (internal::Trimmed(name).find_first_of("=+-@") == 0) name.insert(0, "'");
  if (name.find_first_of(",;\"") == name.npos) return name;
  std::string quoted = "\"";
  for (const char c : name) quoted.append(c == '"' ? 2 : 1, c);
  return quoted + '"';
}

}  // namespace

std::string RenderTable(const Result& result) {
  if (!result.IsSweep()) return Describe(result.points[0].solution);
  const std::string warnings = RenderWarnings(result);
  return Align(Grid(result, Value, false)) + (warnings.empty() ? "" : "\n" + warnings);
}

std::string RenderWarnings(const Result& result) {
  std::string text;
  for (const std::string& warning : result.Warnings()) text += "warning: " + warning + "\n";
  return text;
}

std::string RenderCsv(const Result& result) {
  std::vector<Row> rows = Grid(result, Exact, true);
  for (std::string& name : rows[0]) name = CsvName(name);
  std::string text;
  for (const Row& row : rows) {
    for (const std::string& cell : row) text += cell + ',';
    text.back() = '\n';
  }
  return text;
}

}  // namespace gp
