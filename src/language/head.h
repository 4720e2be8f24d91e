// The product that gives the logits. Its matrix is a large part of a model, and the logits of a
// text are larger still, so it takes a few tokens and a few rows of the matrix at a time.
#pragma once

#include <random>

#include "src/formats/gguf/file.h"

namespace quantplan {

// So many tokens make decoding the matrix a small part of the work.
inline constexpr int64_t kTokensAtHead = 256;

// One row for each row of `hidden`, which is the last norm's output.
Matrix Logits(const gguf::StoredTensor& head, MatrixView hidden);

// Adds to `hidden_gradient` what the gradient at the logits gives there.
void AddHeadGradient(const gguf::StoredTensor& head, const Matrix& logit_gradient,
                     MatrixView hidden_gradient);

// Replaces one token's logits by a random vector v, such that for a small change d of them, the
// mean of (v . d)^2 is `share` times the KL divergence.
void DrawCotangent(double share, std::mt19937& random, std::span<float> logits);

// What a change of one token's logits does.
struct TokenScore {
  double kl = 0;
  double noise = 0, signal = 0;  // Squared sums.
  bool agrees = false;           // On the likeliest token.
  // The negative log probability of the token that really comes next.
  double surprise = 0, float_surprise = 0;
};

TokenScore ScoreToken(std::span<const float> float_logits, std::span<const float> logits,
                      int64_t next);

}  // namespace quantplan
