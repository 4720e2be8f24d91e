// The recursion of compensated rounding (GPTQ, Frantar et al. 2022).
//
// With H = L L', the error e' H e is the sum over k of (sum over j >= k of L_jk e_j)^2. Going from
// the last input to the first, term k has one unknown left, and rounding makes it least. The rest
// of the term is the pull on input k: the weight that would cancel it is pull / L_kk higher.
//
// `errors` has a row for each input, in the curvature's order, and a column for each channel. Row k
// holds the pull on input k until that is rounded, and e_k afterwards.
#pragma once

#include "src/base/matrix.h"

namespace quantplan {

// Adds the pull of the inputs [end, stop), which are rounded, on the inputs [begin, end).
inline void AddPulls(const Matrix& lower, int64_t begin, int64_t end, int64_t stop,
                     Matrix& errors) {
  Multiply(lower.View().Rows(end, stop - end).Columns(begin, end - begin).T(),
           errors.View().Rows(end, stop - end), errors.View().Rows(begin, end - begin), 1, 1);
}

// Rounds a short run of inputs, which starts at `begin` and has the rows of `errors`.
// round(k, row) must replace the pulls on input k by its errors.
template <typename Round>
void RoundRun(const Matrix& lower, int64_t begin, MatrixView errors, Round round) {
  for (int64_t k = errors.rows - 1; k >= 0; --k) {
    float* error = errors.data + k * errors.stride;
    round(begin + k, error);
    for (int64_t j = 0; j < k; ++j) {
      float* pull = errors.data + j * errors.stride;
      const float coupling = lower(begin + k, begin + j);
#pragma omp simd
      for (int64_t c = 0; c < errors.columns; ++c) pull[c] += coupling * error[c];
    }
  }
}

}  // namespace quantplan
