#include "solver/internal/warnings.h"

#include <algorithm>
#include <cctype>
#include <set>
#include <unordered_map>

#include "solver/internal/integer_ranges.h"
#include "solver/internal/no_interior.h"
#include "solver/internal/text.h"
#include "solver/internal/unheld_variables.h"

namespace gp::internal {
namespace {

// Of one kind of warning, or of names in one. More would bury the rest.
constexpr std::size_t kMostListed = 10;

void AddFew(const std::vector<std::string>& found, std::vector<std::string>& warnings) {
  for (std::size_t i = 0; i < std::min(found.size(), kMostListed); ++i)
    warnings.push_back(found[i]);
  if (found.size() <= kMostListed) return;
  warnings.back() += " (and " + std::to_string(found.size() - kMostListed) + " more like it)";
}

// "'a', 'b' and 'c'"
std::string Listed(const std::vector<std::string>& names) {
  std::string text;
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (i == kMostListed) return text + " and " + std::to_string(names.size() - i) + " more";
    if (i > 0) text += i + 1 < names.size() ? ", " : " and ";
    text += Quoted(names[i]);
  }
  return text;
}

// Whether two names differ only in letters that stand alone, as V and v or W_seat and w_seat do.
bool DifferInSingleLetters(const std::string& a, const std::string& b) {
  const auto is_letter = [&](std::size_t i) {
    return i < a.size() && std::isalpha(static_cast<unsigned char>(a[i])) != 0;
  };
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (a[i] != b[i] && ((i > 0 && is_letter(i - 1)) || is_letter(i + 1))) return false;
  }
  return true;
}

// By column: the number of constraints and arguments that it is in.
std::vector<int> CountUses(const IndexedModel& model, const SparseRows& powers,
                           std::size_t columns) {
  std::vector<int> uses(columns), last_row(columns);
  for (int row = 1; row < model.all_rows(); ++row) {
    for (int p = powers.start[model.row_start[row]]; p < powers.start[model.row_start[row + 1]];
         ++p) {
      const int j = powers.column[p];
      if (last_row[j] != row) ++uses[j];
      last_row[j] = row;
    }
  }
  return uses;
}

std::vector<std::string> NameWarnings(const IndexedModel& model) {
  std::unordered_map<std::string, int> constants;
  for (int c = 0; c < std::ssize(model.model.constants); ++c)
    constants.emplace(LowerCase(model.constants[c]), c);
  const std::vector<int> constant_uses =
      CountUses(model, model.constant_powers, model.constants.size());
  const std::vector<int> variable_uses =
      CountUses(model, model.variable_powers, model.variables.size() + model.compounds.size());
  std::vector<std::string> warnings;
  for (std::size_t j = 0; j < model.variables.size(); ++j) {
    const std::string& variable = model.variables[j];
    const std::string lower = LowerCase(variable);
    if (const auto found = constants.find(lower); found != constants.end()) {
      const std::string& constant = model.constants[found->second];
      // Engineers do use both cases of a letter. That is no slip if both are in real use.
      const bool both_used = variable_uses[j] > 1 && constant_uses[found->second] > 0;
      if (both_used && DifferInSingleLetters(variable, constant)) continue;
      warnings.push_back("the variable " + Quoted(variable) + " differs from the constant " +
                         Quoted(constant) + " only by case");
    } else if (lower == "pi" || lower == "π") {
      warnings.push_back(Quoted(variable) +
                         " is a variable here; for 3.14159..., write pi() or define a constant");
    }
  }
  return warnings;
}

// Whether one character is added, dropped or changed, or two neighbours are swapped.
bool DifferByOneSlip(std::string_view a, std::string_view b) {
  const auto same_start = std::ranges::mismatch(a, b).in1 - a.begin();
  a.remove_prefix(same_start);
  b.remove_prefix(same_start);
  while (!a.empty() && !b.empty() && a.back() == b.back()) {
    a.remove_suffix(1);
    b.remove_suffix(1);
  }
  const bool are_swapped = a.size() == 2 && b.size() == 2 && a[0] == b[1] && a[1] == b[0];
  return are_swapped || (a.size() <= 1 && b.size() <= 1);
}

// A misspelt constant becomes a variable, and the constant itself is left unused.
std::vector<std::string> SpellingWarnings(const IndexedModel& model) {
  // Shorter names, and the elements of vectors, are one slip apart by design.
  constexpr std::size_t kShortestName = 3;
  std::vector<bool> is_used(model.constants.size());
  for (const int c : model.constant_powers.column) is_used[c] = true;
  for (const int c : model.definition_powers.column) is_used[c] = true;
  std::vector<std::string> warnings;
  std::size_t searched = 0;
  for (std::size_t c = 0; c < model.model.constants.size() && searched < kMostListed; ++c) {
    const std::string& constant = model.constants[c];
    if (is_used[c] || model.model.size_constants.contains(constant)) continue;
    if (constant.size() < kShortestName || constant.ends_with(']')) continue;
    ++searched;
    const auto misspelt = std::ranges::find_if(model.variables, [&](const std::string& variable) {
      return DifferByOneSlip(variable, constant) && LowerCase(variable) != LowerCase(constant);
    });
    if (misspelt == model.variables.end()) continue;
    warnings.push_back("the constant " + Quoted(constant) + " is never used, and the variable " +
                       Quoted(*misspelt) + " may be a slip for it");
  }
  return warnings;
}

std::vector<std::string> DivisorWarnings(const IndexedModel& model, const Reduction& reduction) {
  std::set<int> compounds;
  for (const Reduction::HelperRow& row : reduction.helper_rows) {
    const Atom& atom = reduction.atoms[row.atom];
    if (atom.domain == Atom::kAssumedPositive) compounds.insert(atom.compound);
  }
  std::vector<std::string> warnings;
  warnings.reserve(compounds.size());
  for (const int compound : compounds) {
    warnings.push_back("the sum in " + Quoted(model.compounds[compound].formula->text) +
                       " has terms of both signs and is taken to be positive; points where it is "
                       "negative were not searched");
  }
  return warnings;
}

void WarnOfUnheld(const IndexedModel& model, const Vector& direction,
                  std::vector<std::string>& warnings) {
  for (const double sign : {1, -1}) {
    std::vector<std::string> names;
    for (std::size_t j = 0; j < model.variables.size(); ++j) {
      if (sign * direction[j] > 0) names.push_back(model.variables[j]);
    }
    if (names.empty()) continue;
    warnings.push_back("no bound holds " + Listed(names) + " from " +
                       (sign > 0 ? "above" : "below") + ": going toward " +
                       (sign > 0 ? "infinity" : "0") +
                       " costs nothing, so the value given is arbitrary");
  }
}

void WarnOfNoInterior(const IndexedModel& model, const std::vector<int>& rows,
                      std::vector<std::string>& warnings) {
  std::vector<std::string> names;
  for (const int row : rows) {
    if (row < model.rows()) names.push_back(model.row_names[row]);
  }
  if (names.empty()) return;
  warnings.push_back(
      "the feasible set has no interior at " + Listed(names) +
      ", so the sensitivities of those constraints and of their constants mean nothing");
}

}  // namespace

std::vector<std::string> ModelWarnings(const IndexedModel& model, const Reduction& reduction) {
  std::vector<std::string> warnings;
  AddFew(NameWarnings(model), warnings);
  AddFew(SpellingWarnings(model), warnings);
  AddFew(DivisorWarnings(model, reduction), warnings);
  return warnings;
}

void AddAnswerWarnings(const IndexedModel& model, const SignomialProgram& program,
                       const SignomialSummary& summary, const Limits& limits,
                       std::vector<std::string>& warnings) {
  WarnOfUnheld(model, UnheldDirection(program, summary, model.integers, limits), warnings);
  if (model.integers.empty()) {
    WarnOfNoInterior(model, RowsWithoutInterior(program, summary, limits), warnings);
    return;
  }
  // The sensitivities are those with the integers fixed.
  std::vector<IntegerRange> values;
  for (const int j : model.integers) {
    const double value = std::exp(summary.log_x[j]);
    values.push_back({value, value});
  }
  if (const auto fixed = Restrict(program, model.integers, values, INFINITY)) {
    WarnOfNoInterior(model, RowsWithoutInterior(*fixed, summary, limits), warnings);
  }
}

}  // namespace gp::internal
