#pragma once

#include <optional>
#include <span>
#include <string>

#include "src/data/samples.h"
#include "src/plan/goal.h"

namespace quantplan {

// All that the command line or an HTTP request can ask for. What is left unset takes its default,
// or, if the model is a profile, the value that it was measured with.
struct Request {
  InputFile model, calib, eval, labels;
  Goal goal;
  std::optional<std::string> target;
  std::optional<Metric> metric;
  std::optional<std::string> effort;
  std::optional<unsigned> seed;
  int threads = 0;  // 0 for one a core.
};

// An option that is not a file: --max-weights on the command line, max_weights over HTTP.
struct Option {
  const char* name;
  const char* value_name;
  const char* help;
  void (*set)(std::string_view value, Request& request);
};

std::span<const Option> Options();

// Throws InputError, naming the option, if there is none of that name or the value cannot be read.
void SetOption(const std::string& name, std::string_view value, Request& request);

// "weights", "flash", "ram", "traffic" or "bops". Throws InputError.
Quantity ParseSizeName(std::string_view name);

}  // namespace quantplan
