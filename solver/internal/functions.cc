#include "solver/internal/functions.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "solver/internal/text.h"

namespace gp::internal {
namespace {

// For a result that cannot be zero. One that underflows would silently drop its term.
double Nonzero(double result) { return std::isnormal(result) ? result : NAN; }

// cos(pi()/2) is 0, and not a tiny number whose sign decides whether a program is geometric.
double ZeroAtRoots(double result, double angle) {
  return std::abs(result) < 1e-12 * std::min(std::abs(angle), 1e3) ? 0 : result;
}

double Flat(double /*x*/) { return 0; }

struct UnaryFunction {
  std::string_view name;
  double (*value)(double);
  double (*slope)(double);
};

// clang-format off
constexpr auto kUnaryFunctions = std::to_array<UnaryFunction>({
    {"abs",   [](double x) { return std::abs(x); },      [](double x) { return std::copysign(1.0, x); }},
    {"acos",  [](double x) { return std::acos(x); },     [](double x) { return -1 / std::sqrt(1 - x * x); }},
    {"acosh", [](double x) { return std::acosh(x); },    [](double x) { return 1 / std::sqrt(x * x - 1); }},
    {"asin",  [](double x) { return std::asin(x); },     [](double x) { return 1 / std::sqrt(1 - x * x); }},
    {"asinh", [](double x) { return std::asinh(x); },    [](double x) { return 1 / std::hypot(x, 1); }},
    {"atan",  [](double x) { return std::atan(x); },     [](double x) { return 1 / (1 + x * x); }},
    {"atanh", [](double x) { return std::atanh(x); },    [](double x) { return 1 / (1 - x * x); }},
    {"ceil",  [](double x) { return std::ceil(WithoutRoundingError(x)); },  Flat},
    {"cos",   [](double x) { return ZeroAtRoots(std::cos(x), x); }, [](double x) { return -std::sin(x); }},
    {"cosh",  [](double x) { return std::cosh(x); },     [](double x) { return std::sinh(x); }},
    {"exp",   [](double x) { return Nonzero(std::exp(x)); },        [](double x) { return std::exp(x); }},
    {"floor", [](double x) { return std::floor(WithoutRoundingError(x)); }, Flat},
    {"ln",    [](double x) { return std::log(x); },      [](double x) { return 1 / x; }},
    {"log",   [](double x) { return std::log(x); },      [](double x) { return 1 / x; }},
    {"log10", [](double x) { return std::log10(x); },    [](double x) { return std::numbers::log10e / x; }},
    {"log2",  [](double x) { return std::log2(x); },     [](double x) { return std::numbers::log2e / x; }},
    {"round", [](double x) { return std::round(WithoutRoundingError(x)); }, Flat},
    {"sin",   [](double x) { return ZeroAtRoots(std::sin(x), x); }, [](double x) { return std::cos(x); }},
    {"sinh",  [](double x) { return std::sinh(x); },     [](double x) { return std::cosh(x); }},
    {"tan",   [](double x) { return ZeroAtRoots(std::tan(x), x); }, [](double x) { return std::pow(std::cos(x), -2); }},
    {"tanh",  [](double x) { return std::tanh(x); },     [](double x) { return std::pow(std::cosh(x), -2); }},
});
// clang-format on

const UnaryFunction* FindUnary(std::string_view name) {
  const auto found = std::ranges::find(kUnaryFunctions, name, &UnaryFunction::name);
  return found == kUnaryFunctions.end() ? nullptr : &*found;
}

// A base that is not positive has no slope in the exponent.
FunctionValue PowerValue(double base, double exponent) {
  FunctionValue power{std::pow(base, exponent), {0, 0}};
  if (base != 0) power.value = Nonzero(power.value);
  if (exponent != 0) power.slopes[0] = exponent * std::pow(base, exponent - 1);
  if (base > 0) power.slopes[1] = power.value * std::log(base);
  return power;
}

}  // namespace

std::string CallFault(std::string_view function, std::size_t arguments) {
  const auto unless = [&](bool right, const char* rule) {
    return right ? "" : Quoted(function) + rule;
  };
  if (function == "max" || function == "min")
    return unless(arguments > 0, " of nothing has no value");
  if (function == "pow") return unless(arguments == 2, " takes a base and an exponent");
  if (function == "pi") return unless(arguments == 0, " takes no argument");
  if (FindUnary(function)) return unless(arguments == 1, " takes one argument");
  return Quoted(function) + " is not a function; to multiply, write '*' before the '('";
}

bool TakesVariables(std::string_view function) {
  return function == "pow" || function == "max" || function == "min" || function == "abs";
}

FunctionValue CallFunction(std::string_view function, const std::vector<double>& arguments) {
  if (function == "pi") return {std::numbers::pi};
  if (function == "pow") return PowerValue(arguments[0], WithoutRoundingError(arguments[1]));
  if (const UnaryFunction* unary = FindUnary(function)) {
    return {unary->value(arguments[0]), {unary->slope(arguments[0])}};
  }
  const auto chosen =
      function == "max" ? std::ranges::max_element(arguments) : std::ranges::min_element(arguments);
  FunctionValue extreme{*chosen, std::vector<double>(arguments.size())};
  extreme.slopes[chosen - arguments.begin()] = 1;
  return extreme;
}

std::string CallText(std::string_view function, const std::vector<double>& arguments) {
  std::string list;
  for (const double argument : arguments) {
    if (!list.empty()) list += ", ";
    list += RoundedNumber(argument, 6);
  }
  return std::string(function) + "(" + list + ")";
}

double WithoutRoundingError(double value) {
  if (value == std::round(value)) return value;
  return ParseNumber(RoundedNumber(value, 13)).value_or(value);
}

}  // namespace gp::internal
