#pragma once

#include <format>
#include <stdexcept>
#include <utility>

namespace quantplan {

// Something that the user can mend. The message names the cause.
class InputError : public std::invalid_argument {
 public:
  template <typename... Args>
  explicit InputError(std::format_string<Args...> format, Args&&... args)
      : std::invalid_argument(std::format(format, std::forward<Args>(args)...)) {}
};

}  // namespace quantplan
