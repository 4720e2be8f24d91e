// The two ways in which samples are stored, behind Samples::Open.
#pragma once

#include "src/data/folder.h"
#include "src/data/samples.h"

namespace quantplan {

struct Source {
  std::function<Tensors(int run)> read;
  int batch = 1;
  Samples::Origin origin;
};

// One file, with the samples along the first axis of each array.
Source OpenStack(const InputFile& file, FileKind kind, const std::vector<Port>& inputs);
// One file a sample.
Source OpenFiles(const SampleFiles& files, const std::vector<Port>& inputs,
                 const DataOptions& options);

}  // namespace quantplan
