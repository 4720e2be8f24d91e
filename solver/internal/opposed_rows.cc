#include "solver/internal/opposed_rows.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <random>
#include <utility>

namespace gp::internal {
namespace {

// Logarithms that differ by less are one number, reached by different roundings.
constexpr double kSameLog = 1e-12;

double MeanLog(const std::vector<Term>& terms, const Vector& log_x) {
  double sum = 0;
  for (const Term& term : terms) sum += LogValue(term, log_x);
  return sum / static_cast<double>(terms.size());
}

// Monomials that have the same value at two random points are the same monomial.
class Fingerprints {
 public:
  explicit Fingerprints(int variables) {
    std::minstd_rand random(variables);
    for (Vector& point : points_) {
      point.resize(variables);
      for (double& entry : point) entry = static_cast<double>(random()) / 0x1p30 - 1;
    }
  }

  // Multiplying a row by a monomial leaves this as it is, and reversing the row negates it.
  [[nodiscard]] double Balance(const SignomialRow& row) const {
    return Signature(row.plus) - Signature(row.minus);
  }

  // Whether `plus` and `minus` are the sides of `row`, times one monomial.
  [[nodiscard]] bool Match(const SignomialRow& row, const std::vector<Term>& plus,
                           const std::vector<Term>& minus) const {
    if (row.plus.size() != plus.size() || row.minus.size() != minus.size()) return false;
    return std::ranges::all_of(points_, [&](const Vector& point) {
      const double shift = MeanLog(plus, point) - MeanLog(row.plus, point);
      const auto same = [&](double a, double b) {
        return std::abs(a + shift - b) <= kSameLog * (1 + std::abs(b));
      };
      return std::ranges::equal(SortedLogs(row.plus, point), SortedLogs(plus, point), same) &&
             std::ranges::equal(SortedLogs(row.minus, point), SortedLogs(minus, point), same);
    });
  }

 private:
  // The spread tells x + y from 2 x + y / 2, whose logarithms have the same mean.
  [[nodiscard]] double Signature(const std::vector<Term>& terms) const {
    const double mean = MeanLog(terms, points_[0]);
    if (terms.size() == 1) return mean;
    double spread = 0;
    for (const Term& term : terms) spread += std::abs(LogValue(term, points_[0]) - mean);
    return mean + std::log1p(spread);
  }

  static Vector SortedLogs(const std::vector<Term>& terms, const Vector& point) {
    Vector logs;
    for (const Term& term : terms) logs.push_back(LogValue(term, point));
    std::ranges::sort(logs);
    return logs;
  }

  std::array<Vector, 2> points_;
};

struct BalancedRow {
  double magnitude;
  bool negative;
  int row;
};

}  // namespace

OpposedRows::OpposedRows(const SignomialProgram& program) : program_(program) {
  const Fingerprints fingerprints(program.variable_count);
  std::vector<BalancedRow> sorted;
  for (int i = 1; i < std::ssize(program.rows); ++i) {
    const SignomialRow& row = program.rows[i];
    if (row.equality || row.plus.empty()) continue;
    const double balance = fingerprints.Balance(row);
    sorted.push_back({std::abs(balance), balance < 0, i});
  }
  std::ranges::sort(sorted, {}, &BalancedRow::magnitude);

  // Rows that may be one constraint now lie side by side. Each run is compared with its first.
  for (auto begin = sorted.begin(), end = begin; begin != sorted.end(); begin = end) {
    const double limit = begin->magnitude + kSameLog * (1 + begin->magnitude);
    end = std::find_if(begin, sorted.end(), [&](const auto& r) { return r.magnitude > limit; });
    const auto opposes = [&](const BalancedRow& r) { return r.negative != begin->negative; };
    if (std::none_of(begin, end, opposes)) continue;
    std::ranges::sort(begin, end, {}, &BalancedRow::row);
    const SignomialRow& first = program.rows[begin->row];
    std::vector<int> reversed, repeated;
    for (auto other = begin + 1; other != end; ++other) {
      const SignomialRow& row = program.rows[other->row];
      if (fingerprints.Match(first, row.minus, row.plus)) {
        reversed.push_back(other->row);
      } else if (fingerprints.Match(first, row.plus, row.minus)) {
        repeated.push_back(other->row);
      }
    }
    if (reversed.empty()) continue;
    pairs_.push_back({begin->row, reversed[0]});
    repeats_.insert(repeats_.end(), reversed.begin() + 1, reversed.end());
    repeats_.insert(repeats_.end(), repeated.begin(), repeated.end());
  }
}

SignomialProgram OpposedRows::Joined() const {
  SignomialProgram joined = program_;
  for (const auto& [forward, backward] : pairs_) {
    joined.rows[forward].equality = true;
    joined.rows[backward] = {};
  }
  for (const int row : repeats_) joined.rows[row] = {};
  return joined;
}

void OpposedRows::Separate(SignomialSummary& summary) const {
  std::vector<int> pressing(program_.rows.size());
  for (const auto& [forward, backward] : pairs_) {
    // A descent that found no feasible point has no duals to go by, only the side that fails.
    const bool reversed = summary.status == Status::kLocallyInfeasible
                              ? program_.rows[backward].Violation(summary.log_x) > 0
                              : !summary.duals.empty() && summary.duals[forward] < 0;
    if (!reversed) continue;
    pressing[forward] = backward;
    if (!summary.duals.empty()) summary.duals[backward] = -std::exchange(summary.duals[forward], 0);
  }
  for (auto& conflict : summary.conflicts) {
    if (pressing[conflict.row] > 0) conflict.row = pressing[conflict.row];
  }
}

}  // namespace gp::internal
