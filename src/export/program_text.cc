#include "src/export/program_text.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <set>

#include "src/base/text.h"

namespace quantplan {
namespace {

// The solver takes names of 100 bytes, which leaves room for a role and a number.
constexpr size_t kLongestStem = 72;
// A double reaches e^709, and the solver takes exponents up to 1e6.
constexpr double kLargestLogCoefficient = 600;
constexpr double kLargestExponent = 1e5;

constexpr std::string_view kProgramHeading =
    R"(# The geometric program of this plan, in which widths need not be whole. An exact search then
# chose the plan's own. Add a constraint, and run `quantplan solve program.gp`. Its flags --set
# and --sweep change a limit.
#
#   T.levels   2^bits of the tensor T. `T.levels >= 2^6` asks for at least 6 bits.
#   T.range    the range that an activation is clipped to, so that its scale is range / levels
#   T.stretch  how much coarser a weight's scales are than the best, to meet a rule of the target
#
# What is missing is fixed: by a pin, by the target, or by the choice of what stays float.
)";

// A tensor's name in a comment, which no byte of it may end.
std::string InComment(std::string_view name) {
  std::string text;
  for (const unsigned char c : name)
    text +=
        c >= ' ' && c <= '~' ? std::string(1, static_cast<char>(c)) : std::format("\\x{:02x}", c);
  return text;
}

// The end of a name says the most, as in "/encoder/layer.3/output/dense/MatMul".
std::string StemOf(std::string_view name) {
  std::string stem;
  for (const char c : name.substr(name.size() - std::min(name.size(), kLongestStem))) {
    const bool is_letter = (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
    const bool is_digit = c >= '0' && c <= '9';
    if (stem.empty() && is_digit) stem = "_";
    if (is_letter || is_digit || c == '_') {
      stem += c;
    } else if (!stem.empty()) {
      stem += c == '.' ? '.' : '_';
    }
  }
  return stem.empty() ? "_" : stem;
}

class ProgramWriter {
 public:
  ProgramWriter(const Structure& structure, const Plan& plan)
      : structure_(structure),
        plan_(plan),
        source_(*plan.program),
        log_units_(source_.variables.size()) {
    for (const ProgramLabel& label : source_.variables) variables_.push_back(Name(label));
    std::ranges::for_each(source_.program.objective, [&](auto& term) { KeepInRange(term); });
    for (const Posynomial& row : source_.program.inequalities)
      std::ranges::for_each(row, [&](auto& term) { KeepInRange(term); });
  }

  std::string Text() {
    const std::string statements = Limits() + Objective() + Rows();
    std::string text = std::string(kProgramHeading) + "format 1\n" + Remarks() + statements;
    if (!renamed_.empty()) text += "\n# The model's own names:\n" + renamed_;
    return text;
  }

 private:
  // Two names of the model never share a stem.
  const std::string& Stem(const std::string& name) {
    const auto [entry, is_new] = stems_.try_emplace(name);
    if (!is_new) return entry->second;
    entry->second = Unique(StemOf(name), taken_stems_);
    if (entry->second != name)
      renamed_ += std::format("#   {} is \"{}\"\n", entry->second, InComment(name));
    return entry->second;
  }
  static std::string Unique(const std::string& wanted, std::map<std::string, int>& uses) {
    std::string name = wanted;
    while (uses[name]++ > 0) name = std::format("{}_{}", wanted, uses[wanted]);
    return name;
  }
  std::string Name(const ProgramLabel& label) {
    std::string owner;
    if (label.tensor) owner = Stem(structure_.NameOf(*label.tensor)) + ".";
    if (label.layer != kNone) owner = Stem(structure_.layers[label.layer].name) + ".";
    return Unique(owner + std::string(label.role), taken_names_);
  }

  // If a coefficient is beyond a double, its variables are counted in units of their optimum.
  void KeepInRange(const gp::Term& term) {
    if (std::abs(term.log_coefficient) < kLargestLogCoefficient) return;
    for (const gp::Power& power : term.powers)
      log_units_[power.variable] = source_.log_x[power.variable];
  }

  [[nodiscard]] std::string TermText(const gp::Term& term) const {
    const double log_coefficient = std::max(LogValue(term, log_units_), -kLargestLogCoefficient);
    Names factors;
    if (log_coefficient != 0 || term.powers.empty())
      factors.push_back(std::format("{:.12g}", std::exp(log_coefficient)));
    for (const auto& [variable, exponent] : term.powers)
      factors.push_back(variables_[variable] + PowerText(exponent));
    return Join(factors, factors.size() > 4 ? " *\n    " : " * ");
  }
  static std::string PowerText(double exponent) {
    return exponent == 1 ? "" : std::format("^{:.12g}", exponent);
  }
  [[nodiscard]] std::string SumText(const Posynomial& terms) const {
    Names texts;
    for (const gp::Term& term : terms) texts.push_back(TermText(term));
    return Join(texts, " +\n    ");
  }

  [[nodiscard]] std::string Remarks() const {
    std::string text;
    if (structure_.is_gguf())
      text += "# A tensor's bits include its blocks' scales, as the 4.5 of Q4_K do.\n";
    const bool has_time = std::ranges::count(plan_.prices, kLatency, &Price::size) > 0;
    if (has_time || plan_.objective == kLatency)
      text += "# Time is in no row. The search met it first, by choosing the formats left here.\n";
    if (source_.is_local) {
      text +=
          "# Bit operations are products of widths, which makes a signomial program. This is the "
          "last\n# of its local GPs: exact at the optimum, and an upper bound elsewhere.\n";
    }
    if (!plan_.converters.empty())
      text += "# The converters were planned apart. Their error is left out of every sum here.\n";
    for (size_t v = 0; v < variables_.size(); ++v) {
      if (log_units_[v] != 0)
        text +=
            std::format("# {} is in units of {:.12g}.\n", variables_[v], std::exp(log_units_[v]));
    }
    return text;
  }

  [[nodiscard]] std::string Limits() const {
    std::string text;
    for (std::set<Resource> written; const WidthProgram::Cap& cap : source_.caps) {
      if (!written.insert(cap.resource).second) continue;
      const std::string name = LimitName(cap.resource);
      if (cap.resource == kError) {
        text += "\n# The predicted error that the limits on accuracy allow.\n";
      } else if (cap.is_linear) {
        text += std::format(
            "\n# In {}, as the cost model counts them. A sum of bits is the logarithm of a product "
            "of\n# levels, so this limit enters its rows through exp().\n",
            FindSize(cap.resource).unit);
      }
      text += std::format("const {} = {:.12g}\n", name, cap.cap);
    }
    return text;
  }

  [[nodiscard]] std::string Objective() const {
    if (source_.unit == 0) {
      return std::format("\n# The predicted {}.\nminimize {}\n", source_.objective,
                         SumText(source_.program.objective));
    }
    // size* e^(size / size* - 1) has the size's minimum, and its value and slope there.
    const double least = source_.unit * source_.log_cost / std::numbers::ln2;
    const gp::Term& power = source_.program.objective[0];
    return std::format(
        "\n# The {0} is {1:.12g} * log2({2}). The cost equals it at this optimum, and rises "
        "with it.\nminimize {3}\n",
        source_.objective, source_.unit, TermText(power),
        TermText(Times(Number(least / std::numbers::e), power, 1 / source_.log_cost)));
  }

  std::string Rows() {
    std::map<size_t, const WidthProgram::Cap*> cap_of;
    for (const WidthProgram::Cap& cap : source_.caps) cap_of[cap.row] = &cap;
    std::string limits, rules, bounds;
    for (size_t r = 0; r < source_.rows.size(); ++r) {
      const Posynomial& row = source_.program.inequalities[r];
      const ProgramLabel& label = source_.rows[r];
      const std::string name = Name(label) + ": ";
      if (cap_of.contains(r)) {
        limits += name + CapText(row, *cap_of.at(r)) + "\n";
      } else if (label.tensor) {
        bounds += name + BoundText(row[0]) + "\n";
      } else {
        (label.layer == kNone ? limits : rules) += name + SumText(row) + " <= 1\n";
      }
    }
    const auto section = [](std::string_view title, const std::string& rows) {
      return rows.empty() ? "" : std::format("\n# {}\n{}", title, rows);
    };
    return section("Sizes and limits. RAM has a row for each set of live tensors.", limits) +
           section("The target's rules that can bind.", rules) +
           section("The widths that are allowed, and the ranges that were measured.", bounds);
  }

  [[nodiscard]] std::string CapText(Posynomial row, const WidthProgram::Cap& cap) const {
    const std::string name = LimitName(cap.resource);
    if (!cap.is_linear) {
      for (gp::Term& term : row) term = Times(term, Number(cap.cap));
      return SumText(row) + " <= " + name;
    }
    const double root = std::min(1.0, kLargestExponent / cap.rate);
    return std::format("{} <= exp({}/{:.12g} - 1){}", TermText(Times({}, row[0], root)), name,
                       cap.cap, PowerText(cap.rate * root));
  }

  // c x <= 1 or c / x <= 1.
  [[nodiscard]] std::string BoundText(const gp::Term& term) const {
    const auto [variable, exponent] = term.powers[0];
    return std::format("{} {} {:.12g}", variables_[variable], exponent > 0 ? "<=" : ">=",
                       std::exp(-exponent * LogValue(term, log_units_)));
  }

  const Structure& structure_;
  const Plan& plan_;
  const WidthProgram& source_;
  std::vector<double> log_units_;
  Names variables_;
  std::map<std::string, std::string> stems_;  // By the model's name.
  std::map<std::string, int> taken_stems_;
  std::map<std::string, int> taken_names_;
  std::string renamed_;  // A comment for each stem that is not the model's name.
};

}  // namespace

std::string ProgramText(const Structure& structure, const Plan& plan) {
  return plan.program ? ProgramWriter(structure, plan).Text() : "";
}

}  // namespace quantplan
