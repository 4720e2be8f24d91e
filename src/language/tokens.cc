#include "src/language/tokens.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "src/base/errors.h"
#include "src/base/files.h"
#include "src/base/process.h"
#include "src/base/text.h"
#include "src/data/file_kind.h"
#include "src/data/npy.h"

namespace quantplan {
namespace {

// Hundreds of times what is used. Tokenizing it takes about a minute.
constexpr int64_t kLargestText = 64 << 20;
constexpr int64_t kMostTokens = 64 << 20;
constexpr const char* kTokenInput = "tokens";

// As it would be with no byte order mark, with Unix's line ends, and with no blanks at its end.
std::string ReadPlainText(const InputFile& data) {
  std::string text = ReadAtMost(data, kLargestText);
  if (text.find('\0') != std::string::npos) {
    throw InputError("{} is not a .npy file or UTF-8 text: if it is UTF-16, save it as UTF-8",
                     data.label);
  }
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
  std::erase(text, '\r');
  text.erase(text.find_last_not_of(" \t\n") + 1);
  try {
    std::ignore = nlohmann::json(text).dump();  // This checks the encoding.
  } catch (const nlohmann::json::type_error&) {
    throw InputError("{} is not UTF-8 text: save it as UTF-8", data.label);
  }
  return text;
}

Tokens Tokenize(const InputFile& data, const gguf::File& file) {
  const std::string text = ReadPlainText(data);
  const auto program = FindProgram("llama-tokenize");
  if (!program) {
    throw InputError(
        "{} is text, and llama-tokenize is not on the PATH. It comes with llama.cpp: `conda "
        "install -c conda-forge llama.cpp`, or `brew install llama.cpp`. Or give the token ids in "
        "a .npy file",
        data.label);
  }
  if (text.empty()) return {};
  const ScratchFolder scratch;
  WriteFile(scratch / "text", text);
  const bool succeeded = RunProgram({*program, "--model", absolute(file.source().path), "--file",
                                     scratch / "text", "--ids", "--no-escape"},
                                    scratch / "log");
  // The ids are on the last line that starts as a list does. The other lines are its log.
  const std::string log = "\n" + ReadFile(scratch / "log");
  const size_t list = log.rfind("\n[");
  if (succeeded && list != std::string::npos) {
    const std::string line = log.substr(list, log.find('\n', list + 1) - list);
    const auto ids = nlohmann::json::parse(line, nullptr, false);
    if (ids.is_array()) return ids;
  }
  const size_t error = std::min(log.find("error"), log.size() - std::min<size_t>(log.size(), 200));
  throw InputError("llama-tokenize failed on {}: {}", file.source().label,
                   Trim(log.substr(error, log.find('\n', error + 1) - error)));
}

Tokens ReadTokenIds(const InputFile& data) {
  const auto arrays = ArrayFile::Open(data.path, data.label);
  if (arrays.size() != 1) throw InputError("{} must hold one array, of token ids", data.label);
  const ArrayFile& ids = arrays.begin()->second;
  if (NameOf(ids.type()).find("int") == std::string::npos || ids.shape().empty())
    throw InputError("{} must hold token ids, which are integers", data.label);
  if (ElementCount(ids.shape()) > kMostTokens)
    throw InputError("{} has more than {} tokens", data.label, kMostTokens);
  return ids.Rows(0, ids.shape()[0]).ToInt64s();
}

// The token that the model expects at the start of a text, if there is one.
std::optional<int64_t> FirstToken(const gguf::File& file, const Tokens& tokens) {
  const std::optional<double> first = file.Number("tokenizer.ggml.bos_token_id");
  if (!first) return std::nullopt;
  const auto id = static_cast<int64_t>(*first);
  const bool is_added = file.Number("tokenizer.ggml.add_bos_token").value_or(tokens[0] == id) != 0;
  return is_added ? std::optional(id) : std::nullopt;
}

}  // namespace

Samples ReadWindows(const InputFile& data, const gguf::File& file, const gguf::Decoder& decoder) {
  Tokens tokens = KindOf(data) == FileKind::kArray ? ReadTokenIds(data) : Tokenize(data, file);
  const int64_t context = decoder.context;
  const auto windows = static_cast<int>(std::ssize(tokens) / context);
  if (windows == 0) {
    throw InputError("{} has {} tokens, and a window has {}: give more text, or a lower --context",
                     data.label, tokens.size(), context);
  }
  // As in llama-perplexity, it takes the place of each window's own first token.
  if (const std::optional<int64_t> first = FirstToken(file, tokens)) {
    for (int window = 0; window < windows; ++window) tokens[window * context] = *first;
  }
  for (const int64_t id : tokens) {
    if (id >= 0 && id < decoder.vocabulary) continue;
    throw InputError("{} has the token {}, but the model has {} tokens, counted from 0", data.label,
                     id, decoder.vocabulary);
  }
  return {windows, [context, all = std::make_shared<const Tokens>(std::move(tokens))](int window) {
            const auto begin = all->begin() + window * context;
            return Tensors{{kTokenInput, Tensor::Int64s({begin, begin + context})}};
          }};
}

Tokens TokensOf(const Samples& windows) {
  Tokens tokens;
  for (int window = 0; window < windows.size(); ++window)
    std::ranges::copy(windows[window].at(kTokenInput).ToInt64s(), std::back_inserter(tokens));
  return tokens;
}

}  // namespace quantplan
