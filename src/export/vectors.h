// Test vectors: the integers that go into and come out of each step for one sample.
#pragma once

#include "src/store/stored_plan.h"

namespace quantplan {

struct VectorOptions {
  bool npy = false;  // Else raw and little-endian.
  bool with_floats = false;
};

// By path within the output folder: a folder for each tensor, and manifest.json.
Files VectorFiles(const StoredPlan& stored, const Tensors& feed, const VectorOptions& options);

}  // namespace quantplan
