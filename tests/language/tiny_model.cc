#include "tests/language/tiny_model.h"

#include <ggml-cpp.h>

#include <cmath>
#include <format>
#include <random>

#include "tests/support/models.h"

namespace quantplan {
namespace {

constexpr int kTinyBlocks = 2;
constexpr int64_t kTinyHeads = 4, kTinyKeyHeads = 2;
constexpr int64_t kTinyVocabulary = 259;

// SentencePiece's three special tokens, and then one for each byte.
void AddByteTokenizer(gguf_context* file) {
  constexpr int32_t kUnknown = 2, kControl = 3, kByte = 6;
  Names tokens = {"<unk>", "<s>", "</s>"};
  std::vector<int32_t> kinds = {kUnknown, kControl, kControl};
  for (int byte = 0; byte < 256; ++byte) tokens.push_back(std::format("<0x{:02X}>", byte));
  kinds.resize(tokens.size(), kByte);
  std::vector<const char*> texts;
  for (const std::string& token : tokens) texts.push_back(token.c_str());
  gguf_set_val_str(file, "tokenizer.ggml.model", "llama");
  gguf_set_arr_str(file, "tokenizer.ggml.tokens", texts.data(), texts.size());
  gguf_set_arr_data(file, "tokenizer.ggml.token_type", GGUF_TYPE_INT32, kinds.data(), kinds.size());
  gguf_set_val_u32(file, "tokenizer.ggml.bos_token_id", 1);
}

void AddKeys(const TinyModel& model, gguf_context* file) {
  const auto count = [](int64_t value) { return static_cast<uint32_t>(value); };
  std::map<std::string, TinyModel::Value> keys = model.keys;
  keys.insert({{"block_count", count(kTinyBlocks)},
               {"context_length", count(1024)},
               {"embedding_length", count(model.width)},
               {"feed_forward_length", count(model.feed_forward_width)},
               {"attention.head_count", count(kTinyHeads)},
               {"attention.head_count_kv", count(kTinyKeyHeads)},
               {"attention.key_length", count(model.head_width)},
               {"attention.value_length", count(model.head_width)},
               {"attention.layer_norm_rms_epsilon", 1e-3F}});
  gguf_set_val_str(file, "general.architecture", model.architecture.c_str());
  for (const auto& [name, value] : keys) {
    const std::string key = model.architecture + "." + name;
    if (const auto* whole = std::get_if<uint32_t>(&value))
      gguf_set_val_u32(file, key.c_str(), *whole);
    if (const auto* real = std::get_if<float>(&value)) gguf_set_val_f32(file, key.c_str(), *real);
    if (const auto* text = std::get_if<std::string>(&value))
      gguf_set_val_str(file, key.c_str(), text->c_str());
  }
}

Shapes TensorShapes(const TinyModel& model) {
  const int64_t width = model.width, inner = model.feed_forward_width;
  const int64_t queries = kTinyHeads * model.head_width, keys = kTinyKeyHeads * model.head_width;
  Shapes block = {{"attn_norm.weight", {width}},
                  {"attn_q.weight", {queries, width}},
                  {"attn_k.weight", {keys, width}},
                  {"attn_v.weight", {keys, width}},
                  {"attn_output.weight", {width, queries}},
                  {"ffn_norm.weight", {width}},
                  {"ffn_gate.weight", {inner, width}},
                  {"ffn_up.weight", {inner, width}},
                  {"ffn_down.weight", {width, inner}}};
  if (model.architecture == "qwen2")
    block.insert({{"attn_q.bias", {queries}}, {"attn_k.bias", {keys}}, {"attn_v.bias", {keys}}});
  if (model.architecture == "qwen3") {
    block["attn_q_norm.weight"] = {model.head_width};
    block["attn_k_norm.weight"] = {model.head_width};
  }
  Shapes shapes = {{"token_embd.weight", {kTinyVocabulary, width}},
                   {"output_norm.weight", {width}}};
  if (!model.is_tied) shapes["output.weight"] = {kTinyVocabulary, width};
  for (int b = 0; b < kTinyBlocks; ++b) {
    for (const auto& [name, shape] : block) shapes[std::format("blk.{}.{}", b, name)] = shape;
  }
  for (const auto& [name, length] : model.vectors) shapes[name] = {length};
  return shapes;
}

}  // namespace

InputFile TinyModel::Write(const std::filesystem::path& path) const {
  const gguf_context_ptr file(gguf_init_empty());
  const ggml_context_ptr memory(ggml_init({.mem_size = 16 << 20}));
  AddKeys(*this, file.get());
  AddByteTokenizer(file.get());
  for (unsigned seed = 0; const auto& [name, shape] : TensorShapes(*this)) {
    // A matrix keeps its input's size. A vector's values are about 1.
    const bool is_matrix = shape.size() == 2;
    const float deviation = is_matrix ? 1 / std::sqrt(static_cast<float>(shape[1])) : 0.2F;
    const Tensor values = RandomTensor(shape, seed++, deviation);
    for (float& value : values.floats()) value += is_matrix ? 0 : 1;
    const int64_t rows = is_matrix ? shape[0] : 1;
    ggml_tensor* tensor =
        ggml_new_tensor_2d(memory.get(), is_matrix ? type : GGML_TYPE_F32, shape.back(), rows);
    ggml_quantize_chunk(tensor->type, values.floats().data(), tensor->data, 0, rows, shape.back(),
                        nullptr);
    gguf_add_tensor(file.get(), ggml_set_name(tensor, name.c_str()));
  }
  gguf_write_to_file(file.get(), path.c_str(), false);
  return {path};
}

std::string RandomWords(int length, unsigned seed) {
  constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJ0123456789,.   ";
  std::mt19937 random(seed);
  std::string text(length, ' ');
  for (char& letter : text) letter = kLetters[random() % kLetters.size()];
  return text;
}

}  // namespace quantplan
