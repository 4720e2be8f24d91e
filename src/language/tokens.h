// A language model's samples: windows of a text's tokens.
#pragma once

#include "src/data/samples.h"
#include "src/formats/gguf/decoder.h"

namespace quantplan {

// One window after another, each as long as the decoder's context.
using Tokens = std::vector<int64_t>;

// Reads text, which llama-tokenize turns into tokens, or a .npy file of their ids. Cuts them into
// windows, and leaves out what is left over. Throws InputError.
Samples ReadWindows(const InputFile& data, const gguf::File& file, const gguf::Decoder& decoder);

Tokens TokensOf(const Samples& windows);

}  // namespace quantplan
