// A geometric or signomial program as its author writes it:
//
//   gp::Model model;
//   const auto x = gp::Variable("x"), y = gp::Variable("y");
//   const auto area = model.SetConstant("area", 4);
//   model.Minimize(x + 2 * y);
//   model.Add("area", x * y >= area);
//   const gp::Solution solution = gp::Solve(model);
#pragma once

#include <limits>
#include <map>
#include <set>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "solver/expression.h"
#include "solver/solve.h"

namespace gp {

// A fault in a problem or a request. The message says where.
class InputError : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};

// A symbol that stands for a function of expressions. Model::Apply makes one.
struct Formula {
  std::string symbol;
  std::string function;
  std::vector<Signomial> arguments;
  std::string text;  // How messages name it.
};

struct Model {
  Signomial objective;
  bool maximize = false;
  std::vector<Constraint> constraints;
  // Each is a number of any sign, or is linked to other constants by an expression in them.
  std::map<std::string, Signomial> constants;
  // Where a signomial program starts. A variable left out starts at 1.
  std::map<std::string, double> start;
  // The variables that take only the values 1, 2, 3, ...
  std::set<std::string> integers;
  // Each uses only the formulas before it.
  std::vector<Formula> formulas;
  // The constants that a file's ranges and indices were read with. To change one, read it again.
  std::set<std::string> size_constants;

  void Minimize(Signomial cost);
  void Maximize(Signomial value);
  void Add(Constraint constraint);
  void Add(std::string name, Constraint constraint);
  // Makes `name` a constant wherever it appears, and returns its symbol.
  Signomial SetConstant(const std::string& name, Signomial value);
  // Returns a symbol for a function of the text form, such as Apply("max", {x, y}) or
  // Apply("pow", {x + y, -0.5}). Only these two, "min" and "abs" take variables, and an exponent
  // takes none. Throws InputError on an unknown function or a wrong number of arguments.
  Signomial Apply(const std::string& function, std::vector<Signomial> arguments,
                  std::string text = "");
};

struct NamedValue {
  std::string name;
  double value = 0;
};

// Throws std::out_of_range if the name is absent.
[[nodiscard]] double ValueOf(const std::vector<NamedValue>& values, std::string_view name);

// The sensitivity to the coefficient of each term of a constraint, as written.
struct TermSensitivities {
  std::vector<double> lhs, rhs;
};

// One local geometric program of a signomial solve.
struct LocalStep {
  double cost = 0;
  // The largest |log(lhs / rhs)| among the constraints that do not hold.
  double violation = 0;
  int iterations = 0;
  // The local program was infeasible, so this step sought feasibility.
  bool feasibility_step = false;
};

// A local optimum of a signomial program, and the number of starts that led to it.
struct Optimum {
  double cost = 0;
  int count = 0;
  std::vector<NamedValue> variables;
};

struct Solution {
  Status status = Status::kNotRun;
  // The objective's value and the point, if solved, or if stopped at a feasible point.
  double cost = std::numeric_limits<double>::quiet_NaN();
  std::vector<NamedValue> variables;

  // The sensitivities are there only if solved. A constant's is the percentage by which the cost
  // rises when it grows by 1%, with the constants linked to it following.
  std::vector<NamedValue> constant_sensitivities;
  // The percentage by which the cost improves when a constraint's positive terms on the larger
  // side (for an equality, the right) grow by 1%. An unnamed constraint is "#1", "#2", ...
  std::vector<NamedValue> constraint_sensitivities;
  std::vector<double> objective_term_sensitivities;
  std::vector<TermSensitivities> term_sensitivities;
  // The cost near this solution, as a power law in the magnitudes of the unlinked constants.
  Monomial cost_model;
  // The largest sensitivity to a variable. Zero at an exact optimum, so it checks all the others.
  double free_variable_sensitivity = 0;

  // If infeasible: the constraints that conflict. Multiplying the larger (or right) side of each by
  // its value mends them all. Infinity marks one that no point can meet. If locally infeasible: the
  // constraints that fail where the search ended, with the factors that mend them there.
  std::vector<NamedValue> conflicts;
  // If unbounded: the cost improves without end as each of these goes as t^value, t -> infinity.
  std::vector<NamedValue> runaway;

  std::vector<LocalStep> history;
  // Interior-point iterations, over all programs solved.
  int iterations = 0;
  double seconds = 0;
  // If local: those of distinct costs that were found, the best first.
  std::vector<Optimum> optima;

  // Sentences on what may be a mistake in the model, or may mislead in this answer.
  std::vector<std::string> warnings;

  // With integers: no point has a better cost than `bound`, and `gap` is its distance from `cost`
  // as a share of the cost. Each is NaN where nothing is proven, as in a signomial program.
  double bound = std::numeric_limits<double>::quiet_NaN();
  double gap = std::numeric_limits<double>::quiet_NaN();
  // The relaxations that the search solved. Zero without integers.
  int nodes = 0;

  [[nodiscard]] bool solved() const {
    return status == Status::kOptimal || status == Status::kLocal;
  }
};

// A model is solved globally if, with its constants put in and like terms merged, it is a geometric
// program or a generalised one, and locally otherwise. Throws std::invalid_argument on a malformed
// model or option.
[[nodiscard]] Solution Solve(const Model& model, const Options& options = {});

struct Sweep {
  std::string constant;
  std::vector<double> values;
};

struct SweepPoint {
  std::vector<NamedValue> constants;  // The swept ones.
  Solution solution;
};

// Solves at every combination of the values, the last sweep changing fastest. Each thread takes a
// run of points, and starts each from the one before. The time limit is for all of them together.
[[nodiscard]] std::vector<SweepPoint> SolveSweep(const Model& model,
                                                 const std::vector<Sweep>& sweeps,
                                                 const Options& options = {}, int threads = 1);

}  // namespace gp
