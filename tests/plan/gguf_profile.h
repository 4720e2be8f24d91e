#pragma once

#include "src/profile/profile.h"

namespace quantplan {

// A GGUF model's profile with seeded errors, which do not always fall as a type grows. Each block
// has a tensor for each of these lengths of row, named blk.N.kindK.weight.
Profile RandomGgufProfile(unsigned seed, int blocks, const std::vector<int64_t>& row_lengths);

}  // namespace quantplan
