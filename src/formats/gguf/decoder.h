// A GGUF model, lowered to our graph for one window of tokens.
#pragma once

#include "src/formats/gguf/file.h"
#include "src/passes/structure.h"
#include "src/runtime/session.h"
#include "src/targets/target.h"

namespace quantplan::gguf {

// The part of the graph between two points of the residual stream. It can be run by itself.
struct Stage {
  std::string input;
  std::string output;
  std::vector<Node> layers;  // Its products with a weight matrix.
};

// The graph goes from the tokens' embeddings to the logits. Its weight matrices are all zeros:
// their values stay in the file until their stage is run.
struct Decoder {
  Model model;
  Trace trace;
  std::vector<Stage> stages;  // Each block, and then the last norm.
  std::string table;          // The matrix in which embeddings are looked up,
  std::string head;           // and that which gives the logits. If they are one, it is tied.
  int64_t context = 0;        // The tokens in a window.
  int64_t width = 0;          // Of the residual stream.
  int64_t vocabulary = 0;
};

inline constexpr const char* kLogits = "logits";

// Throws InputError if a tensor is missing, has the wrong shape, or has no place in the graph.
Decoder Lower(const File& file, int64_t context);

// Runs the passes, and adds the table and what the written file takes besides its weights.
Structure AnalyzeDecoder(const File& file, const Decoder& decoder, const Target& target);

}  // namespace quantplan::gguf
