#include "solver/internal/cholesky.h"

#include <cholmod.h>

#include <algorithm>
#include <cmath>
#include <mutex>
#include <new>

#include "solver/internal/checkpoint.h"

namespace gp::internal {
namespace {

// From about this many operations for each entry of the factor, BLAS is the faster.
constexpr double kHeavyFill = 100;
// A matrix with fewer entries is ordered within milliseconds.
constexpr std::size_t kEntriesOfSlowOrder = 20'000;
// About what a fast core does. A solve takes ten factorizations or more, so if even one would not
// fit in the time at this rate, there is no use in starting it.
constexpr double kMostOperationsPerSecond = 1e11;

// Rows of the lower triangle are columns of the upper one. CHOLMOD only reads them.
cholmod_sparse View(const SparseRows& lower) {
  cholmod_sparse view{};
  view.nrow = view.ncol = lower.rows();
  view.nzmax = lower.column.size();
  view.p = const_cast<int*>(lower.start.data());
  view.i = const_cast<int*>(lower.column.data());
  view.x = const_cast<double*>(lower.value.data());
  view.stype = 1;
  view.itype = CHOLMOD_INT;
  view.xtype = CHOLMOD_REAL;
  view.dtype = CHOLMOD_DOUBLE;
  view.packed = 1;
  return view;
}

}  // namespace

struct Cholesky::State {
  cholmod_common common{};
  cholmod_factor* factor = nullptr;
  cholmod_dense* solution = nullptr;
  cholmod_dense* scratch_y = nullptr;
  cholmod_dense* scratch_e = nullptr;

  State() {
    cholmod_start(&common);
    common.print = 0;
    common.nthreads_max = 1;
    common.quick_return_if_not_posdef = 1;
  }

  ~State() {
    cholmod_free_factor(&factor, &common);
    for (cholmod_dense** dense : {&solution, &scratch_y, &scratch_e}) {
      cholmod_free_dense(dense, &common);
    }
    cholmod_finish(&common);
  }

  void Check() const {
    if (common.status < CHOLMOD_OK) throw std::bad_alloc();
  }

  void Analyze(const SparseRows& lower) {
    cholmod_sparse matrix = View(lower);
    cholmod_free_factor(&factor, &common);
    factor = cholmod_analyze(&matrix, &common);
    Check();
  }

  void Order(const SparseRows& lower) {
    // CHOLMOD turns to METIS where AMD leaves much fill, and METIS has global state.
    static std::mutex metis;
    const std::scoped_lock lock(metis);
    common.nmethods = 0;
    common.postorder = 1;
    common.supernodal = CHOLMOD_SIMPLICIAL;
    Analyze(lower);
  }

  void Solve(int system, Vector& in_out) {
    cholmod_dense right{};
    right.nrow = right.nzmax = right.d = in_out.size();
    right.ncol = 1;
    right.x = in_out.data();
    right.xtype = CHOLMOD_REAL;
    right.dtype = CHOLMOD_DOUBLE;
    cholmod_solve2(system, factor, &right, nullptr, &solution, nullptr, &scratch_y, &scratch_e,
                   &common);
    Check();
    std::copy_n(static_cast<const double*>(solution->x), in_out.size(), in_out.begin());
  }
};

Cholesky::Cholesky() : state_(std::make_shared<State>()) {}

std::vector<int> Cholesky::Order(const SparseRows& lower) {
  if (lower.column.size() < kEntriesOfSlowOrder) {
    state_->Order(lower);
  } else {
    RunOrAbandon([state = state_, lower] { state->Order(lower); });
    RequireSeconds(state_->common.fl / kMostOperationsPerSecond);
  }
  const int* order = static_cast<const int*>(state_->factor->Perm);
  return {order, order + lower.rows()};
}

void Cholesky::Analyze(const SparseRows& lower, Pivots pivots) {
  pivots_ = pivots;
  cholmod_common& common = state_->common;
  if (pivots == Pivots::kNonzero || common.fl < kHeavyFill * common.lnz) {
    light_.emplace(lower);
    return;
  }
  common.nmethods = 1;
  common.method[0].ordering = CHOLMOD_NATURAL;
  common.postorder = 0;
  common.supernodal = CHOLMOD_SUPERNODAL;
  state_->Analyze(lower);
}

bool Cholesky::Factor(const SparseRows& lower) {
  if (light_) {
    light_->Factor(lower);
    return std::ranges::all_of(light_->inverse_pivots(), [&](double inverse) {
      return std::isfinite(inverse) && (inverse > 0 || pivots_ == Pivots::kNonzero);
    });
  }
  cholmod_sparse matrix = View(lower);
  cholmod_factorize(&matrix, state_->factor, &state_->common);
  state_->Check();
  return state_->factor->minor == state_->factor->n;
}

void Cholesky::InvertDiagonal(Vector& inverse) const {
  if (light_) {
    inverse = light_->inverse_pivots();
  } else {
    inverse.assign(state_->factor->n, 1);
  }
}

void Cholesky::SolveLower(Vector& in_out) {
  if (light_) {
    light_->SolveLower(in_out);
  } else {
    state_->Solve(CHOLMOD_L, in_out);
  }
}

void Cholesky::SolveUpper(Vector& in_out) {
  if (light_) {
    light_->SolveUpper(in_out);
  } else {
    state_->Solve(CHOLMOD_Lt, in_out);
  }
}

}  // namespace gp::internal
