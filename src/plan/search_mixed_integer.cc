// One binary for each width of each tensor. A product of two widths has a variable for each pair of
// them, whose sums along either side equal that tensor's binaries.
#include <Highs.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "src/plan/search.h"

namespace quantplan {
namespace {

constexpr double kMostSeconds = 1.5;
// HiGHS's tolerances are absolute, so rows are scaled to about this size.
constexpr double kScale = 1e4;

class Formulation {
 public:
  explicit Formulation(const Table& table) : table_(table) {
    lp_.a_matrix_.format_ = MatrixFormat::kRowwise;
    for (const auto& widths : table.bits) {
      first_.push_back(lp_.num_col_);
      if (widths.size() == 1) continue;
      for (size_t i = 0; i < widths.size(); ++i) Put(AddColumn(HighsVarType::kInteger, 1), 1);
      EndRow(1, 1);
    }
  }

  int AddColumn(HighsVarType type, double upper, double cost = 0) {
    lp_.col_lower_.push_back(0);
    lp_.col_upper_.push_back(upper);
    lp_.col_cost_.push_back(cost);
    lp_.integrality_.push_back(type);
    return lp_.num_col_++;
  }

  // The row's variable part, times `scale`. An option that alone passes `ceiling` is ruled out,
  // which keeps errors that differ by many orders of magnitude out of one row.
  std::map<int, double> Terms(const Row& row, double scale, double ceiling) {
    std::map<int, double> terms;
    for (const auto& [tensor, costs] : row.entries) {
      for (int i = 0; i < std::ssize(costs); ++i) {
        if (table_.bits[tensor].size() == 1) {
          terms[one_] += scale * costs[i];
        } else if (costs[i] > ceiling) {
          lp_.col_upper_[first_[tensor] + i] = 0;
        } else {
          terms[first_[tensor] + i] += scale * costs[i];
        }
      }
    }
    for (const auto& [a, b, factor] : row.products) {
      int pair = Pairs(a, b);
      for (const int a_bits : table_.bits[a]) {
        for (const int b_bits : table_.bits[b]) terms[pair++] += scale * factor * a_bits * b_bits;
      }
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
    highs.setOptionValue("time_limit", kMostSeconds);
    highs.setOptionValue("mip_rel_gap", 1e-9);
    highs.setOptionValue("mip_feasibility_tolerance", 1e-9);
    lp_.col_lower_[one_] = 1;
    highs.passModel(lp_);
    std::vector<HighsInt> columns;
    std::vector<double> values;
    for (size_t t = 0; t < start.size(); ++t) {
      for (int i = 0; table_.bits[t].size() > 1 && i < std::ssize(table_.bits[t]); ++i) {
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
    Found found{table_.Narrowest()};
    const double* solution = highs.getSolution().col_value.data();
    for (size_t t = 0; t < first_.size(); ++t) {
      const double* own = solution + first_[t];
      if (table_.bits[t].size() > 1) found.choice[t] = static_cast<int>(std::max_element(own, own + table_.bits[t].size()) - own);
    }
    if (highs.getModelStatus() != HighsModelStatus::kOptimal) found.gap = std::min(highs.getInfo().mip_gap, 1.0);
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
    const int rows = static_cast<int>(table_.bits[a].size());
    const int columns = static_cast<int>(table_.bits[b].size());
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

  const Table& table_;
  HighsLp lp_;
  int one_ = AddColumn(HighsVarType::kContinuous, 1);  // Fixed at 1, to carry constants.
  std::vector<int> first_;
};

}  // namespace

std::optional<Found> SearchMixedInteger(const Table& table, const std::vector<Row>& objective,
                                        const std::vector<CappedRow>& limits, const Choice& start) {
  const auto fits = [&](const Choice& choice) {
    return !choice.empty() && std::ranges::all_of(limits, [&](const CappedRow& limit) {
      return table.Value(limit.row, choice) <= limit.cap;
    });
  };
  const auto value = [&](const Choice& choice) {
    double largest = 0;
    for (const Row& row : objective) largest = std::max(largest, table.Value(row, choice));
    return largest;
  };
  Choice known;
  for (const Choice& guess : {start, table.Narrowest(), table.Widest()}) {
    if (fits(guess) && (known.empty() || value(guess) < value(known))) known = guess;
  }

  Formulation program(table);
  for (const auto& [row, cap] : limits) {
    const double scale = kScale / std::max(cap, 1e-300);
    program.AddAtMost(program.Terms(row, scale, cap), scale * (cap - row.fixed));
  }
  const double typical = value(known.empty() ? table.Widest() : known);
  const double scale = typical > 0 ? kScale / typical : 1;
  const double ceiling = known.empty() ? INFINITY : typical;
  if (objective.size() == 1) {
    program.SetCost(program.Terms(objective[0], scale, ceiling), scale * objective[0].fixed);
  } else {
    const int peak = program.AddColumn(HighsVarType::kContinuous, kHighsInf, 1);
    for (const Row& row : objective) {
      std::map<int, double> terms = program.Terms(row, scale, ceiling);
      terms[peak] = -1;
      program.AddAtMost(terms, -scale * row.fixed);
    }
  }
  std::optional<Found> found = program.Solve(known);
  if (found && fits(found->choice)) return found;
  return known.empty() ? std::nullopt : std::optional(Found{known, 1});
}

}  // namespace quantplan
