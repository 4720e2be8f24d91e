// Text in, text out: all that `quantplan solve` and `POST /solve` need. Every fault in a request is
// thrown as a std::invalid_argument whose message says where it is.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "solver/model.h"

namespace gp {

struct Request {
  // In the text form or the JSON form.
  std::string problem;
  // As ReadSweep takes them: "A_wall=100:400:7".
  std::vector<std::string> sweeps;
  // The tolerances, the limits, and the stop token.
  Options options;
  // Sweep points solved side by side.
  int threads = 1;
  // As ReadSetting takes them: "A_wall=300".
  std::vector<std::string> settings;
};

struct RequestOption {
  std::string_view name;  // In snake case.
  std::string_view value_name;
  std::string_view help;
  bool repeats = false;
};

[[nodiscard]] std::span<const RequestOption> RequestOptions();
// Sets one of RequestOptions(), or adds to it if it repeats.
void SetOption(Request& request, std::string_view name, std::string_view value);

struct Result {
  // Without a sweep there is one point, and it has no constants.
  std::vector<SweepPoint> points;
  // The wall time of everything after parsing.
  double seconds = 0;

  [[nodiscard]] bool IsSweep() const { return !points.at(0).constants.empty(); }
  // The first point's that failed; else the first's that has no solution; else kLocal if any
  // point's is; else kOptimal.
  [[nodiscard]] Status OverallStatus() const;
  // Those of all points, each once.
  [[nodiscard]] std::vector<std::string> Warnings() const;
};

[[nodiscard]] Result Run(const Request& request);

// Each ends with a newline.
[[nodiscard]] std::string RenderJson(const Result& result);
[[nodiscard]] std::string RenderTable(const Result& result);
[[nodiscard]] std::string RenderCsv(const Result& result);
// A line for each warning, or nothing. The JSON and the table hold them already.
[[nodiscard]] std::string RenderWarnings(const Result& result);

}  // namespace gp
