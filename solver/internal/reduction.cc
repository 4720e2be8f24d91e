#include "solver/internal/reduction.h"

#include <algorithm>
#include <map>
#include <utility>

#include "solver/internal/text.h"

namespace gp::internal {
namespace {

// Far below what the tolerance can tell from zero, even under a fourth root.
constexpr double kLogHelperFloor = -100;

// Where a helper lies with respect to its atom.
enum class HelperSide { kAbove, kBelow, kEqual };

class HelperBuilder {
 public:
  HelperBuilder(const IndexedModel& model, AtomForm form)
      : model_(model), variables_(static_cast<int>(model.variables.size())) {
    result_.program = {variables_, std::move(form.rows)};
    result_.atoms = std::move(form.atoms);
    result_.exponents = std::move(form.exponents);
  }

  Reduction Run() {
    for (int row = 0; row < model_.rows(); ++row) ReplaceAtoms(result_.program.rows[row], row);
    // Bounding one helper can call for more.
    for (int next = 0; next < std::ssize(helpers_); ++next) {
      const Helper helper = helpers_[next];
      Bound(helper, variables_ + next);
      HoldDomain(helper);
    }
    for (int i = 0; i < std::ssize(helpers_); ++i) KeepOffZero(helpers_[i], variables_ + i);
    result_.program.variable_count += static_cast<int>(helpers_.size());
    if (!model_.log_start.empty()) StartHelpers();
    return std::move(result_);
  }

 private:
  using HelperRow = Reduction::HelperRow;
  struct Helper {
    int atom = 0;
    HelperSide side = HelperSide::kAbove;
    int owner = 0;
    bool is_divisor = false;
  };

  void ReplaceAtoms(SignomialRow& row, int owner) {
    const auto replace = [&](std::vector<Term>& terms, double sign) {
      for (Term& term : terms) {
        for (auto& [variable, exponent] : term.powers) {
          if (variable < variables_) continue;
          HelperSide side = sign * exponent > 0 ? HelperSide::kAbove : HelperSide::kBelow;
          if (row.equality) side = HelperSide::kEqual;
          variable = HelperVariable({variable - variables_, side, owner});
          helpers_[variable - variables_].is_divisor |= exponent < 0;
        }
      }
    };
    replace(row.plus, 1);
    replace(row.minus, -1);
  }

  int HelperVariable(const Helper& helper) {
    const int next = variables_ + static_cast<int>(helpers_.size());
    const auto [place, is_new] = helper_variables_.try_emplace({helper.atom, helper.side}, next);
    if (is_new) helpers_.push_back(helper);
    return place->second;
  }

  // A maximum is below t if all its parts are. That it is above t says only that one of them is.
  void RequireNoChoice(const Helper& helper) const {
    const Atom& atom = result_.atoms[helper.atom];
    const HelperSide allowed = atom.kind == Atom::kMax ? HelperSide::kAbove : HelperSide::kBelow;
    if (atom.kind == Atom::kSum || helper.side == allowed) return;
    const Formula& formula = *model_.compounds[atom.compound].formula;
    const std::string place = formula.function == "min"
                                  ? "on the larger side of an inequality, or maximised"
                                  : "on the smaller side of an inequality, or minimised";
    throw InputError(Quoted(model_.row_names[helper.owner]) + " uses " + Quoted(formula.text) +
                     " as a choice between cases, which is neither geometric nor signomial; " +
                     formula.function + " must be " + place);
  }

  void Bound(const Helper& helper, int variable) {
    RequireNoChoice(helper);
    const bool below = helper.side == HelperSide::kBelow;
    for (const auto& [sum, argument] : result_.atoms[helper.atom].parts) {
      SignomialRow& row = AddRow(below ? Negated(sum) : sum, helper.side == HelperSide::kEqual,
                                 {helper.atom, argument, HelperRow::kBound, helper.owner});
      (below ? row.plus : row.minus).push_back({0, {{variable, 1}}});
    }
  }

  // A helper below its sum, or equal to it, keeps the sum positive by itself. One above does not.
  void HoldDomain(const Helper& helper) {
    const Atom& atom = result_.atoms[helper.atom];
    if (helper.side != HelperSide::kAbove || atom.domain == Atom::kAlwaysPositive) return;
    AddRow(Negated(atom.parts[0].sum), false, {helper.atom, 0, HelperRow::kDomain, helper.owner});
  }

  // Where an atom reaches zero, as in sqrt(x - 1), a helper above it would seem to run away. That
  // of a divisor is left free, since a cost does grow without end at a pole.
  void KeepOffZero(const Helper& helper, int variable) {
    const auto can_vanish = [](const Atom::Part& part) { return HasSign(part.sum, -1); };
    if (helper.side != HelperSide::kAbove || helper.is_divisor) return;
    if (!std::ranges::all_of(result_.atoms[helper.atom].parts, can_vanish)) return;
    AddRow({{{1, kLogHelperFloor}}}, false, {helper.atom, 0, HelperRow::kFloor, helper.owner})
        .minus.push_back({0, {{variable, 1}}});
  }

  SignomialRow& AddRow(const TermSum& sum, bool equality, const HelperRow& origin) {
    SignomialRow& row = result_.program.rows.emplace_back(ToRow(sum, equality));
    ReplaceAtoms(row, origin.owner);
    result_.helper_rows.push_back(origin);
    return row;
  }

  // Each helper starts at its atom's value, or at 1 if the start is outside the atom's domain.
  void StartHelpers() {
    Vector log_values = model_.log_start;
    for (const Atom& atom : result_.atoms) {
      Vector logs;
      for (const Atom::Part& part : atom.parts) {
        const SignedLog value = ToRow(part.sum, false).At(log_values);
        if (value.sign > 0) logs.push_back(value.log);
      }
      if (logs.empty()) logs.push_back(0);
      log_values.push_back(atom.kind == Atom::kMin ? std::ranges::min(logs)
                                                   : std::ranges::max(logs));
    }
    result_.log_start = model_.log_start;
    for (const Helper& helper : helpers_) {
      result_.log_start.push_back(log_values[variables_ + helper.atom]);
    }
  }

  const IndexedModel& model_;
  int variables_;
  Reduction result_;
  std::vector<Helper> helpers_;
  std::map<std::pair<int, HelperSide>, int> helper_variables_;
};

}  // namespace

Reduction Reduce(const IndexedModel& model, std::vector<SignomialRow> rows) {
  if (model.compounds.empty()) {
    return {{static_cast<int>(model.variables.size()), std::move(rows)}, model.log_start};
  }
  return HelperBuilder(model, RewriteInAtoms(model, std::move(rows))).Run();
}

}  // namespace gp::internal
