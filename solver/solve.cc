#include "solver/solve.h"

#include <array>

#include "solver/internal/workspace.h"

namespace gp {

std::string_view StatusName(Status status) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"not_run", "optimal", "infeasible", "unbounded", "stalled", "iteration_limit", "time_limit",
       "cancelled", "local", "locally_infeasible", "node_limit"});
  static_assert(kNames.size() == static_cast<std::size_t>(Status::kNodeLimit) + 1);
  return kNames.at(static_cast<std::size_t>(status));
}

Solver::Solver() : workspace_(std::make_unique<internal::Workspace>()) {}
Solver::Solver(Solver&&) noexcept = default;
Solver& Solver::operator=(Solver&&) noexcept = default;
Solver::~Solver() = default;

Summary Solver::Solve(const Program& program, const Options& options) {
  return workspace_->Solve(program, internal::Limits(options));
}

Summary Solve(const Program& program, const Options& options) {
  return Solver().Solve(program, options);
}

}  // namespace gp
