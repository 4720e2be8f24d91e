// A GGUF model of two blocks with random weights. Its tokens are bytes.
#pragma once

#include <ggml.h>

#include <map>
#include <string>
#include <variant>

#include "src/data/input_file.h"

namespace quantplan {

struct TinyModel {
  using Value = std::variant<uint32_t, float, std::string>;

  std::string architecture = "llama";
  ggml_type type = GGML_TYPE_F32;
  bool is_tied = true;
  int64_t width = 64;
  int64_t head_width = 16;  // There are four heads, and each pair of them shares its keys.
  int64_t feed_forward_width = 256;
  std::map<std::string, Value> keys;       // Without the architecture's name before them.
  std::map<std::string, int64_t> vectors;  // Further tensors, with their lengths.

  InputFile Write(const std::filesystem::path& path) const;
};

// Random words of this many bytes in all.
std::string RandomWords(int length, unsigned seed);

}  // namespace quantplan
