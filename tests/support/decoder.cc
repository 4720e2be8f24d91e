#include "tests/support/decoder.h"

#include <random>

#include "src/passes/weight_layout.h"

namespace quantplan {

std::string TinyDecoder(TinyHead head) {
  const Shape square = {kTinyWidth, kTinyWidth};
  Tensors constants = RandomTensors({{"table", {kTinyWords, kTinyWidth}},
                                     {"own", {kTinyWidth, kTinyWords}},
                                     {"query", square},
                                     {"key", square},
                                     {"out", square}},
                                    0, 0.15F);
  constants["copy"] =
      Tensor::Floats({kTinyWidth, kTinyWords}, ChannelRows(constants.at("table"), 1).values);
  const std::map<TinyHead, std::string> heads = {
      {TinyHead::kOwn, "[head] scores = MatMul(h, own)"},
      {TinyHead::kTransposesTable, "turned = Transpose(table) [head] scores = MatMul(h, turned)"},
      {TinyHead::kCopyOfTable, "[head] scores = MatMul(h, copy)"},
      {TinyHead::kGemmOfTable, R"(flat = Flatten<axis = 2>(h)
          [head] rows = Gemm<transB = 1>(flat, table)
          positions = Shape(ids)  sizes = Concat<axis = 0>(positions, rest)
          scores = Reshape(rows, sizes))"}};
  const std::string body = R"(
      g (int64[B, T] ids, int64[B, A] attention_mask, float[B, P, 128] memory)
          => (float[B, A, 128] longer, float[B, T, 200] scores)
          <int64[1] second = {1}, int64[1] rest = {-1}, float one = {1}, float large = {1e4}> {
        [embed] x = Gather(table, ids)
        [keys] k = MatMul(x, key)
        longer = Concat<axis = 1>(memory, k)
        [queries] q = MatMul(x, query)
        kt = Transpose<perm = [0, 2, 1]>(longer)
        products = MatMul(q, kt)
        seen = Cast<to = 1>(attention_mask)  hidden = Sub(seen, one)  penalty = Mul(hidden, large)
        by_key = Unsqueeze(penalty, second)  masked = Add(products, by_key)
        shares = Softmax(masked)
        mixed = MatMul(shares, longer)
        [outputs] o = MatMul(mixed, out)
        h = Add(o, q)
      )";
  return OnnxBytes(body + heads.at(head) + "}", constants);
}

Tensors TinyPrompts(int64_t count, int64_t tokens, unsigned seed, int64_t padding) {
  std::mt19937 random(seed);
  Ints ids, mask;
  for (int64_t sequence = 0; sequence < count; ++sequence) {
    for (int64_t i = 0; i < tokens; ++i) ids.push_back(static_cast<int64_t>(random() % kTinyWords));
    ids.insert(ids.end(), padding, 0);
    mask.insert(mask.end(), tokens, 1);
    mask.insert(mask.end(), padding, 0);
  }
  const Shape shape = {count, tokens + padding};
  return {{"ids", Tensor::Int64s(ids).Reshaped(shape)},
          {"attention_mask", Tensor::Int64s(mask).Reshaped(shape)}};
}

Tensors WithoutMemory(Tensors prompts) {
  prompts["memory"] = Tensor(Type::kFloat, {prompts.at("ids").shape()[0], 0, kTinyWidth});
  return prompts;
}

}  // namespace quantplan
