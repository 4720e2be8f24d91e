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
  int threads = 0;        // 0 for one a core.
  InputFile target_file;  // In place of `target`.
  std::optional<int64_t> block_size;
  std::optional<bool> integer_io;
  // The shapes that sizes are counted for, by input. The only input needs no name.
  std::map<std::string, Shape> shapes;
  DataOptions data;
  // A folder in which measurements are kept by content. Several processes may share it.
  std::filesystem::path cache;
  // A server turns this off: the model's file would choose which other files are read.
  bool read_external_data = true;
  // Scales and zero points that the user set by hand, by tensor.
  std::map<std::string, std::pair<std::vector<float>, int32_t>> edited_scales;
  // Holds out as many samples as an accuracy limit would, even without one.
  bool holds_out_a_quarter = false;
};

// Reads the target's file, if there is one. Throws InputError.
Target TargetOf(const Request& request, const std::string& by_default);
// As "x=1x3x8x8 y=4".
std::string DescribeShapes(const Request& request);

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
