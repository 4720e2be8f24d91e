// A language model of one attention layer, whose names are no exporter's.
#pragma once

#include "tests/support/job.h"

namespace quantplan {

inline constexpr int64_t kTinyWidth = 128;
inline constexpr int64_t kTinyWords = 200;

// How the last layer comes by its weights.
enum class TinyHead { kOwn, kTransposesTable, kCopyOfTable, kGemmOfTable };

// Takes "ids", "attention_mask" and "memory". Gives "longer", which continues that, and "scores".
std::string TinyDecoder(TinyHead head = TinyHead::kTransposesTable);

// "ids" and "attention_mask" for so many sequences. Each ends in `padding` positions of word 0.
Tensors TinyPrompts(int64_t count, int64_t tokens, unsigned seed = 0, int64_t padding = 0);

// The same with a "memory" of no tokens, as the model takes them.
Tensors WithoutMemory(Tensors prompts);

}  // namespace quantplan
