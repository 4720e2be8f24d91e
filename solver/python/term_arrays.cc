#include "solver/python/term_arrays.h"

#include <string>
#include <utility>

namespace gp::python {
namespace {

std::vector<std::vector<Term>> SplitIntoSums(const TermArrays& arrays) {
  std::vector<std::vector<Term>> sums;
  std::size_t next = 0;
  for (const std::int64_t size : arrays.sizes) {
    std::vector<Term>& sum = sums.emplace_back();
    for (; std::ssize(sum) < size; ++next) {
      sum.push_back({arrays.coefficients.at(next), arrays.powers.at(next)});
    }
  }
  return sums;
}

Signomial SignomialOf(const TermArrays& arrays, std::size_t first, std::size_t size) {
  std::vector<Monomial> terms;
  for (std::size_t k = first; k < first + size; ++k) {
    Monomial& term = terms.emplace_back(Monomial{arrays.coefficients.at(k)});
    for (const auto& [column, exponent] : arrays.powers.at(k)) {
      term.factors.push_back({std::to_string(column), exponent});
    }
  }
  return Signomial(std::move(terms));
}

}  // namespace

Program ToProgram(const TermArrays& arrays) {
  std::vector<std::vector<Term>> sums = SplitIntoSums(arrays);
  Program program{.variable_count = arrays.columns, .objective = std::move(sums.at(0))};
  for (std::size_t i = 1; i < sums.size(); ++i) {
    if (arrays.is_equality.at(i)) {
      program.equalities.push_back(std::move(sums[i].at(0)));
    } else {
      program.inequalities.push_back(std::move(sums[i]));
    }
  }
  return program;
}

Model ToModel(const TermArrays& arrays, const std::map<int, double>& constants,
              const std::map<int, double>& start) {
  Model model;
  model.Minimize(SignomialOf(arrays, 0, arrays.sizes.at(0)));
  std::size_t first = arrays.sizes[0];
  for (std::size_t i = 1; i < arrays.sizes.size(); ++i) {
    Constraint constraint{.lhs = SignomialOf(arrays, first, arrays.sizes[i])};
    if (arrays.is_equality.at(i)) constraint.relation = Relation::kEqual;
    model.Add(std::to_string(i - 1), std::move(constraint));
    first += arrays.sizes[i];
  }
  for (const auto& [column, value] : constants) model.SetConstant(std::to_string(column), value);
  for (const auto& [column, value] : start) model.start[std::to_string(column)] = value;
  return model;
}

}  // namespace gp::python
