#include "solver/internal/limits.h"

#include <sstream>
#include <stdexcept>
#include <utility>

namespace gp::internal {
namespace {

void Require(bool holds, const char* name, double value, const char* rule) {
  if (holds) return;
  std::ostringstream message;
  message << name << " is " << value << ", but must be " << rule;
  throw std::invalid_argument(message.str());
}

}  // namespace

Limits::Limits(Options options) : options_(std::move(options)) {
  const Options& o = options_;
  Require(o.max_iterations >= 1, "max_iterations", o.max_iterations, "at least 1");
  Require(o.max_local_programs >= 1, "max_local_programs", o.max_local_programs, "at least 1");
  Require(o.starts >= 0, "starts", o.starts, "at least 0");
  Require(o.max_nodes >= 1, "max_nodes", o.max_nodes, "at least 1");
  Require(o.gap_tolerance >= 0 && o.gap_tolerance <= 1, "gap_tolerance", o.gap_tolerance,
          "from 0 to 1");
  Require(o.max_seconds >= 0, "max_seconds", o.max_seconds, "at least 0");
  Require(o.tolerance >= 1e-13 && o.tolerance <= 0.01, "tolerance", o.tolerance,
          "from 1e-13 to 0.01");
  Require(o.local_tolerance >= 1e-12 && o.local_tolerance <= 0.1, "local_tolerance",
          o.local_tolerance, "from 1e-12 to 0.1");
}

}  // namespace gp::internal
