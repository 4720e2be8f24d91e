// The parts of a summary that are a GGUF model's own. It has hundreds of tensors of a few kinds.
#pragma once

#include "src/report/summary.h"

namespace quantplan {

// A row for each kind of tensor, such as the ffn_down of every block.
TextTable KindTable(const Structure& structure, const Plan& plan);

// As "20 Q4_K, 10 Q6_K", of all the plan's weights.
std::string CountTypes(const Plan& plan);

// What the accuracy was measured on.
std::string DescribeText(const Accuracy& accuracy);

// For `inspect`: each tensor, and the types that it can take.
Summary SummarizeGgufStructure(const Structure& structure, const std::vector<Pin>& pins);

}  // namespace quantplan
