// The functions that a Formula may name, applied to numbers.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace gp::internal {

// Empty if the function exists and takes this many arguments, or else the reason why not.
[[nodiscard]] std::string CallFault(std::string_view function, std::size_t arguments);

// Whether a generalised geometric program may apply the function to variables.
[[nodiscard]] bool TakesVariables(std::string_view function);

struct FunctionValue {
  double value = 0;            // Not finite where it is undefined or out of range.
  std::vector<double> slopes;  // The derivative by each argument.
};

// The call must have no fault.
[[nodiscard]] FunctionValue CallFunction(std::string_view function,
                                         const std::vector<double>& arguments);

// The call as a message shows it, such as "log(-2)".
[[nodiscard]] std::string CallText(std::string_view function, const std::vector<double>& arguments);

// Rounds to 13 digits, so that a 3 is whole again after 0.1 * 30 or exp(log(3)).
[[nodiscard]] double WithoutRoundingError(double value);

}  // namespace gp::internal
