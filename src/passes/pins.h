#pragma once

#include <optional>
#include <string>
#include <vector>

#include "src/passes/structure.h"

namespace quantplan {

// GLOB=BITS or GLOB=float. For activations, uBITS and sBITS also set the sign. For a GGUF
// model, GLOB=TYPE names one of ggml's types.
struct Pin {
  enum class Sign { kByRule, kUnsigned, kSigned };

  std::string glob;
  int bits = kFloatBits;
  Sign sign = Sign::kByRule;
  std::string text;  // As typed.
  std::string type;  // In lower case, as "q4_k" or "f16", if it names one.
};

// Throws InputError.
Pin ParsePin(const std::string& text);

// Whether a name is the glob itself, or matches it as in a shell.
bool MatchesGlob(const std::string& glob, const std::string& name);

// The last pin that matches any of the names, or null.
const Pin* LastMatch(const std::vector<Pin>& pins, const Names& names);

// The pin in force, if any, for each weight and each grid.
struct Pinned {
  std::vector<std::optional<Pin>> weights;
  std::vector<std::optional<Pin>> grids;
};

// A layer's name means its weights, and a pin spreads across a shared grid. Throws InputError if a
// pin matches nothing, or two differ on one grid.
Pinned PropagatePins(const Structure& structure, const std::vector<Pin>& pins);

}  // namespace quantplan
