// Which of ggml's block types each tensor of a GGUF file may take.
#pragma once

#include "src/plan/allowed_formats.h"

namespace quantplan {

// AllowFormats for a GGUF file. A width stands for every type whose codes have it, and activations
// stay float.
AllowedByTensor AllowBlockTypes(const Structure& structure, const Target& target, const Goal& goal);

}  // namespace quantplan
