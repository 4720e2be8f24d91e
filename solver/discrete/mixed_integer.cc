// One binary for each option of each variable. A pairwise table has a variable for each pair of
// options, whose sums along either side equal that variable's binaries.
#include <Highs.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "solver/discrete/search.h"

namespace discrete {
namespace {

// The search is cut off by its nodes and never by the clock, so that a busy machine finds the same
// plan. A node costs about as much as the program has columns, and this is their product.
constexpr int kMostNodeColumns = 50'000;
// HiGHS's tolerances are absolute, so rows are scaled to about this size.
constexpr double kScale = 1e4;

class Formulation {
 public:
  explicit Formulation(const Problem& problem) : problem_(problem) {
    lp_.a_matrix_.format_ = MatrixFormat::kRowwise;
    for (const auto& levels : problem.levels) {
      first_.push_back(lp_.num_col_);
      if (levels.size() == 1) continue;
      for (size_t i = 0; i < levels.size(); ++i) Put(AddColumn(HighsVarType::kInteger, 1), 1);
      EndRow(1, 1);
    }
  }

  int AddColumn(HighsVarType type, double upper) {
    lp_.col_lower_.push_back(0);
    lp_.col_upper_.push_back(upper);
    lp_.col_cost_.push_back(0);
    lp_.integrality_.push_back(type);
    return lp_.num_col_++;
  }

  // The row's variable part, times `scale`. An option that alone passes `ceiling` is ruled out,
  // which keeps errors that differ by many orders of magnitude out of one row.
  std::map<int, double> Terms(const Row& row, double scale, double ceiling) {
    // A negative cost makes room for the others.
    ceiling -= std::min(row.fixed, 0.0);
    for (const Row::Unary& entry : row.unary)
      ceiling -= std::min(std::ranges::min(entry.costs), 0.0);
    std::map<int, double> terms;
    for (const auto& [variable, costs] : row.unary) {
      for (int i = 0; i < std::ssize(costs); ++i) {
        if (problem_.levels[variable].size() == 1) {
          terms[one_] += scale * costs[i];
        } else if (costs[i] > ceiling) {
          lp_.col_upper_[first_[variable] + i] = 0;
        } else {
          terms[first_[variable] + i] += scale * costs[i];
        }
      }
    }
    for (const Row::Pairwise& pair : row.pairwise) {
      int column = Pairs(pair.first, pair.second);
      for (const double cost : pair.costs) terms[column++] += scale * cost;
    }
    return terms;
  }

  void AddAtMost(const std::map<int, double>& terms, double cap) {
    for (const auto& [column, value] : terms) Put(column, value);
    EndRow(-kHighsInf, cap);
  }

  void SetCost(const std::map<int, double>& terms, double offset) {
    for (const auto& [column, value] : terms) lp_.col_cost_[column] = value;
    lp_.offset_ = offset;
  }

  std::optional<Found> Solve(const Choice& start) {
    Highs highs;
    highs.setOptionValue("output_flag", false);
    highs.setOptionValue("threads", 1);
    highs.setOptionValue("mip_max_nodes", 1 + kMostNodeColumns / lp_.num_col_);
    highs.setOptionValue("mip_rel_gap", 1e-9);
    highs.setOptionValue("mip_feasibility_tolerance", 1e-9);
    lp_.col_lower_[one_] = 1;
    highs.passModel(lp_);
    std::vector<HighsInt> columns;
    std::vector<double> values;
    for (size_t t = 0; t < start.size(); ++t) {
      for (int i = 0; problem_.levels[t].size() > 1 && i < std::ssize(problem_.levels[t]); ++i) {
        columns.push_back(first_[t] + i);
        values.push_back(i == start[t] ? 1 : 0);
      }
    }
    if (!columns.empty()) highs.setSolution(std::ssize(columns), columns.data(), values.data());
    highs.run();
    if (highs.getInfo().primal_solution_status != kSolutionStatusFeasible) {
      if (highs.getModelStatus() == HighsModelStatus::kInfeasible) return std::nullopt;
      return Found{{}, 1};
    }
    Found found{problem_.Lowest()};
    const double* solution = highs.getSolution().col_value.data();
    for (size_t t = 0; t < first_.size(); ++t) {
      const double* own = solution + first_[t];
      if (problem_.levels[t].size() > 1)
        found.choice[t] =
            static_cast<int>(std::max_element(own, own + problem_.levels[t].size()) - own);
    }
    if (highs.getModelStatus() != HighsModelStatus::kOptimal)
      found.gap = std::min(highs.getInfo().mip_gap, 1.0);
    return found;
  }

 private:
  void Put(int column, double value) {
    lp_.a_matrix_.index_.push_back(column);
    lp_.a_matrix_.value_.push_back(value);
  }

  void EndRow(double lower, double upper) {
    lp_.a_matrix_.start_.push_back(static_cast<HighsInt>(lp_.a_matrix_.index_.size()));
    lp_.row_lower_.push_back(lower);
    lp_.row_upper_.push_back(upper);
    ++lp_.num_row_;
  }

  // The first of the pair variables, which are in row-major order.
  int Pairs(int a, int b) {
    const int first = lp_.num_col_;
    const int rows = static_cast<int>(problem_.levels[a].size());
    const int columns = static_cast<int>(problem_.levels[b].size());
    for (int i = 0; i < rows * columns; ++i) AddColumn(HighsVarType::kContinuous, 1);
    const auto tie = [&](int binary, int pair, int count, int stride) {
      Put(binary, -1);
      for (int k = 0; k < count; ++k) Put(pair + k * stride, 1);
      EndRow(0, 0);
    };
    for (int i = 0; i < rows; ++i) tie(first_[a] + i, first + i * columns, columns, 1);
    for (int j = 0; j < columns; ++j) tie(first_[b] + j, first + j, rows, columns);
    return first;
  }

  const Problem& problem_;
  HighsLp lp_;
  int one_ = AddColumn(HighsVarType::kContinuous, 1);  // Fixed at 1, to carry constants.
  std::vector<int> first_;
};

}  // namespace

std::optional<Found> SearchMixedInteger(const Problem& problem, const Row& objective,
                                        const std::vector<CappedRow>& limits, const Choice& known) {
  Formulation program(problem);
  for (const CappedRow& limit : limits) {
    const double scale = kScale / std::max(limit.cap, 1e-300);
    program.AddAtMost(program.Terms(limit.row, scale, limit.cap),
                      scale * (limit.cap - limit.row.fixed));
  }
  const double typical = objective.Value(known.empty() ? problem.Highest() : known);
  const double scale = typical > 0 ? kScale / typical : 1;
  program.SetCost(program.Terms(objective, scale, known.empty() ? INFINITY : typical),
                  scale * objective.fixed);
  return program.Solve(known);
}

}  // namespace discrete
