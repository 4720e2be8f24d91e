#include "solver/internal/indexed_model.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <string_view>
#include <unordered_map>

#include "solver/internal/text.h"

namespace gp::internal {
namespace {

// Constants are numbered first, and variables after them.
using Symbols = std::unordered_map<std::string_view, int>;

void IndexDefinitions(const Symbols& symbols, IndexedModel& indexed) {
  const int count = static_cast<int>(indexed.constants.size());
  std::vector<std::vector<int>> users(count);
  std::vector<int> waiting_for(count);
  for (int c = 0; const auto& [name, definition] : indexed.model.constants) {
    for (const Monomial& term : definition.terms()) {
      for (const Factor& factor : term.factors) {
        const auto used = symbols.find(factor.name);
        if (used == symbols.end()) {
          throw InputError("constant " + Quoted(name) + " uses " + Quoted(factor.name) +
                           ", which is not a constant");
        }
        indexed.definition_powers.Add(used->second, factor.exponent);
        users[used->second].push_back(c);
        ++waiting_for[c];
      }
      indexed.definition_powers.EndRow();
      indexed.definition_coefficients.push_back(term.coefficient);
    }
    indexed.definition_start.push_back(indexed.definition_powers.rows());
    if (waiting_for[c] == 0) indexed.definition_order.push_back(c);
    ++c;
  }
  for (std::size_t next = 0; next < indexed.definition_order.size(); ++next) {
    for (const int user : users[indexed.definition_order[next]]) {
      if (--waiting_for[user] == 0) indexed.definition_order.push_back(user);
    }
  }
  for (int c = 0; c < count; ++c) {
    if (waiting_for[c] == 0) continue;
    throw InputError("constant " + Quoted(indexed.constants[c]) + " has a circular definition");
  }
}

void AddTerms(const Signomial& side, double sign, Symbols& symbols, IndexedModel& indexed) {
  const int constants = static_cast<int>(indexed.constants.size());
  for (const Monomial& term : side.terms()) {
    for (const auto& [name, exponent] : term.factors) {
      const auto [symbol, is_new] = symbols.try_emplace(name, symbols.size());
      if (is_new) indexed.variables.push_back(name);
      if (symbol->second < constants) {
        indexed.constant_powers.Add(symbol->second, exponent);
      } else {
        indexed.variable_powers.Add(symbol->second - constants, exponent);
      }
    }
    indexed.constant_powers.EndRow();
    indexed.variable_powers.EndRow();
    indexed.coefficients.push_back(sign * term.coefficient);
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
  for (int row = 0; row < indexed.rows(); ++row) {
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
  Symbols taken(indexed.rows());
  indexed.row_names.reserve(indexed.rows());  // `taken` points into it.
  indexed.row_names.emplace_back("objective");
  for (int row = 1; row < indexed.rows(); ++row) {
    std::string& name = indexed.row_names.emplace_back(indexed.model.constraints[row - 1].name);
    while (name.empty() || !taken.try_emplace(name, row).second) name += "#" + std::to_string(row);
  }
}

void IndexStart(const Symbols& symbols, IndexedModel& indexed) {
  const int constants = static_cast<int>(indexed.constants.size());
  for (const auto& [name, value] : indexed.model.start) {
    const auto symbol = symbols.find(name);
    if (symbol == symbols.end()) {
      throw InputError("the start names " + Quoted(name) + ", which is not in the problem");
    }
    if (!(value > 0 && std::isfinite(value))) {
      throw InputError("the start of " + Quoted(name) + " must be positive and finite");
    }
    if (symbol->second < constants) continue;
    indexed.log_start.resize(indexed.variables.size());
    indexed.log_start[symbol->second - constants] = std::log(value);
  }
}

}  // namespace

IndexedModel::IndexedModel(const Model& model) : model(model) {
  Symbols symbols;
  for (const auto& [name, definition] : model.constants) {
    symbols.emplace(name, constants.size());
    constants.push_back(name);
  }
  IndexDefinitions(symbols, *this);
  AddTerms(model.objective, model.maximize ? -1 : 1, symbols, *this);
  row_start.push_back(variable_powers.rows());
  for (const Constraint& constraint : model.constraints) {
    const double sign = constraint.relation == Relation::kAtLeast ? -1 : 1;
    AddTerms(constraint.lhs, sign, symbols, *this);
    AddTerms(constraint.rhs, -sign, symbols, *this);
    row_start.push_back(variable_powers.rows());
  }
  FindLikeTerms(*this);
  NameRows(*this);
  IndexStart(symbols, *this);
}

}  // namespace gp::internal
