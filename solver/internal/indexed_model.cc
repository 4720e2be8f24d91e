#include "solver/internal/indexed_model.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <string_view>
#include <unordered_set>

#include "solver/internal/checkpoint.h"
#include "solver/internal/definitions.h"
#include "solver/internal/text.h"

namespace gp::internal {
namespace {

// Until the variables are counted, compound i stands in column -1 - i.
void AddTerms(const Signomial& side, double sign, Symbols& symbols, IndexedModel& indexed) {
  for (const Monomial& term : side.terms()) {
    Checkpoint(term.factors.size());
    for (const auto& [name, exponent] : term.factors) {
      const Symbol next{Symbol::kVariable, static_cast<int>(indexed.variables.size())};
      const auto [place, is_new] = symbols.try_emplace(name, next);
      if (is_new) indexed.variables.push_back(name);
      const auto [kind, index] = place->second;
      if (kind == Symbol::kConstant) {
        indexed.constant_powers.Add(index, exponent);
      } else {
        indexed.variable_powers.Add(kind == Symbol::kVariable ? index : -1 - index, exponent);
      }
    }
    indexed.constant_powers.EndRow();
    indexed.variable_powers.EndRow();
    indexed.coefficients.push_back(sign * term.coefficient);
  }
}

void AddArgumentRows(Symbols& symbols, IndexedModel& indexed) {
  std::vector<int>& columns = indexed.variable_powers.column;
  for (int i = 0; i < std::ssize(indexed.compounds); ++i) {
    IndexedModel::Compound& compound = indexed.compounds[i];
    const auto first_entry = std::ssize(columns);
    compound.first_row = indexed.all_rows();
    for (const Signomial& argument : compound.formula->arguments) {
      AddTerms(argument, 1, symbols, indexed);
      indexed.row_start.push_back(indexed.variable_powers.rows());
      indexed.row_names.push_back(compound.formula->text);
    }
    compound.end_row = indexed.all_rows();
    if (std::any_of(columns.begin() + first_entry, columns.end(),
                    [&](int j) { return j <= -1 - i; })) {
      throw InputError(Quoted(compound.formula->text) + " uses a formula that is not before it");
    }
  }
  for (int& column : columns) {
    if (column < 0) column = static_cast<int>(indexed.variables.size()) - 1 - column;
  }
}

// Factors are sorted by name, so like terms hold the same entries in the same order.
void FindLikeTerms(IndexedModel& indexed) {
  const SparseRows& powers = indexed.variable_powers;
  const auto compare = [&](int a, int b) -> std::partial_ordering {
    if (powers.Length(a) != powers.Length(b)) return powers.Length(a) <=> powers.Length(b);
    for (int p = powers.start[a], q = powers.start[b]; p < powers.start[a + 1]; ++p, ++q) {
      if (powers.column[p] != powers.column[q]) return powers.column[p] <=> powers.column[q];
      if (powers.value[p] != powers.value[q]) return powers.value[p] <=> powers.value[q];
    }
    return std::partial_ordering::equivalent;
  };
  std::vector<int> order(powers.rows());
  std::iota(order.begin(), order.end(), 0);
  indexed.first_alike = order;
  for (int row = 0; row < indexed.all_rows(); ++row) {
    const int begin = indexed.row_start[row], end = indexed.row_start[row + 1];
    std::sort(order.begin() + begin, order.begin() + end, [&](int a, int b) {
      const auto ordering = compare(a, b);
      return ordering == 0 ? a < b : ordering < 0;
    });
    for (int i = begin + 1; i < end; ++i) {
      if (compare(order[i - 1], order[i]) == 0) {
        indexed.first_alike[order[i]] = indexed.first_alike[order[i - 1]];
      }
    }
  }
}

// A name that is missing or taken gets the constraint's position after it.
void NameRows(IndexedModel& indexed) {
  std::unordered_set<std::string_view> taken(indexed.rows());
  indexed.row_names.reserve(indexed.rows());  // `taken` points into it.
  indexed.row_names.emplace_back("objective");
  for (int row = 1; row < indexed.rows(); ++row) {
    std::string& name = indexed.row_names.emplace_back(indexed.model.constraints[row - 1].name);
    while (name.empty() || !taken.insert(name).second) name += "#" + std::to_string(row);
  }
}

void IndexStart(const Symbols& symbols, IndexedModel& indexed) {
  for (const auto& [name, value] : indexed.model.start) {
    const auto symbol = symbols.find(name);
    if (symbol == symbols.end()) {
      throw InputError("the start names " + Quoted(name) + ", which is not in the problem");
    }
    if (!(value > 0 && std::isfinite(value))) {
      throw InputError("the start of " + Quoted(name) + " must be positive and finite");
    }
    if (symbol->second.kind != Symbol::kVariable) continue;
    indexed.log_start.resize(indexed.variables.size());
    indexed.log_start[symbol->second.index] = std::log(value);
  }
}

void IndexIntegers(const Symbols& symbols, IndexedModel& indexed) {
  for (const std::string& name : indexed.model.integers) {
    const auto symbol = symbols.find(name);
    if (symbol == symbols.end() || symbol->second.kind != Symbol::kVariable) {
      throw InputError("the integer " + Quoted(name) + " is not a variable of the problem");
    }
    indexed.integers.push_back(symbol->second.index);
  }
}

}  // namespace

IndexedModel::IndexedModel(const Model& model) : model(model) {
  Symbols symbols = IndexDefinitions(*this);
  AddTerms(model.objective, model.maximize ? -1 : 1, symbols, *this);
  row_start.push_back(variable_powers.rows());
  for (const Constraint& constraint : model.constraints) {
    const double sign = constraint.relation == Relation::kAtLeast ? -1 : 1;
    AddTerms(constraint.lhs, sign, symbols, *this);
    AddTerms(constraint.rhs, -sign, symbols, *this);
    row_start.push_back(variable_powers.rows());
  }
  NameRows(*this);
  AddArgumentRows(symbols, *this);
  FindLikeTerms(*this);
  IndexStart(symbols, *this);
  IndexIntegers(symbols, *this);
}

}  // namespace gp::internal
