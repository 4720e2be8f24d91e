#include "solver/internal/definitions.h"

#include <algorithm>

#include "solver/internal/functions.h"
#include "solver/internal/text.h"

namespace gp::internal {
namespace {

bool IsConstant(const Signomial& expression, const Symbols& symbols) {
  for (const Monomial& term : expression.terms()) {
    for (const Factor& factor : term.factors) {
      const auto symbol = symbols.find(factor.name);
      if (symbol == symbols.end() || symbol->second.kind != Symbol::kConstant) return false;
    }
  }
  return true;
}

// `definitions` gets what it is the sum of, or null for a formula.
void AddConstant(const std::string& name, const Signomial* definition, const Formula* formula,
                 std::vector<const Signomial*>& definitions, IndexedModel& indexed) {
  indexed.constants.push_back(name);
  indexed.definition_formulas.push_back(formula);
  definitions.push_back(definition);
}

// A formula of constants is a constant, just after one for each of its arguments.
void IndexFormula(const Formula& formula, Symbols& symbols,
                  std::vector<const Signomial*>& definitions, IndexedModel& indexed) {
  const auto is_constant = [&](const Signomial& argument) { return IsConstant(argument, symbols); };
  const std::string fault = CallFault(formula.function, formula.arguments.size());
  if (!fault.empty()) throw InputError(fault);
  if (std::ranges::all_of(formula.arguments, is_constant)) {
    for (const Signomial& argument : formula.arguments) {
      AddConstant(formula.text, &argument, nullptr, definitions, indexed);
    }
    symbols[formula.symbol] = {Symbol::kConstant, static_cast<int>(definitions.size())};
    AddConstant(formula.text, nullptr, &formula, definitions, indexed);
    return;
  }
  const bool variable_exponent = formula.function == "pow" && !is_constant(formula.arguments[1]);
  if (variable_exponent || !TakesVariables(formula.function)) {
    throw InputError(Quoted(formula.text) + " is neither geometric nor signomial");
  }
  symbols[formula.symbol] = {Symbol::kCompound, static_cast<int>(indexed.compounds.size())};
  indexed.compounds.push_back({&formula});
}

void AddDefiningTerms(int c, const Signomial& definition, const Symbols& symbols,
                      IndexedModel& indexed) {
  for (const Monomial& term : definition.terms()) {
    for (const Factor& factor : term.factors) {
      const auto used = symbols.find(factor.name);
      if (used == symbols.end() || used->second.kind != Symbol::kConstant) {
        throw InputError("constant " + Quoted(indexed.constants[c]) + " uses " +
                         Quoted(factor.name) + ", which is not a constant");
      }
      indexed.definition_powers.Add(used->second.index, factor.exponent);
    }
    indexed.definition_powers.EndRow();
    indexed.definition_coefficients.push_back(term.coefficient);
  }
}

void IndexConstants(Symbols& symbols, IndexedModel& indexed) {
  std::vector<const Signomial*> definitions;
  for (const auto& [name, definition] : indexed.model.constants) {
    symbols[name] = {Symbol::kConstant, static_cast<int>(definitions.size())};
    AddConstant(name, &definition, nullptr, definitions, indexed);
  }
  for (const Formula& formula : indexed.model.formulas) {
    IndexFormula(formula, symbols, definitions, indexed);
  }
  for (int c = 0; c < std::ssize(definitions); ++c) {
    if (const Formula* formula = indexed.definition_formulas[c]) {
      for (int used = c - static_cast<int>(formula->arguments.size()); used < c; ++used) {
        indexed.definition_powers.Add(used, 1);
        indexed.definition_powers.EndRow();
        indexed.definition_coefficients.push_back(1);
      }
    } else {
      AddDefiningTerms(c, *definitions[c], symbols, indexed);
    }
    indexed.definition_start.push_back(indexed.definition_powers.rows());
  }
}

void OrderDefinitions(IndexedModel& indexed) {
  const int count = static_cast<int>(indexed.constants.size());
  const SparseRows& powers = indexed.definition_powers;
  std::vector<std::vector<int>> users(count);
  std::vector<int> waiting_for(count);
  for (int c = 0; c < count; ++c) {
    const int begin = powers.start[indexed.definition_start[c]];
    const int end = powers.start[indexed.definition_start[c + 1]];
    for (int p = begin; p < end; ++p) users[powers.column[p]].push_back(c);
    waiting_for[c] = end - begin;
    if (waiting_for[c] == 0) indexed.definition_order.push_back(c);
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

}  // namespace

Symbols IndexDefinitions(IndexedModel& indexed) {
  Symbols symbols;
  IndexConstants(symbols, indexed);
  OrderDefinitions(indexed);
  return symbols;
}

}  // namespace gp::internal
