#include <algorithm>
#include <iterator>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>

#include "solver/internal/checkpoint.h"
#include "solver/internal/forms.h"
#include "solver/internal/text.h"

namespace gp::internal {
namespace {

using Json = nlohmann::json;

constexpr std::size_t kMaxJsonDepth = 16;
constexpr std::size_t kBytesBetweenCheckpoints = 1 << 14;

[[noreturn]] void Fail(const std::string& path, const std::string& message) {
  throw InputError("$" + path + ": " + message);
}

std::string Member(const std::string& path, std::string_view key) {
  return path + "." + Printable(key.substr(0, 200));
}

std::string Element(const std::string& path, std::size_t index) {
  return path + "[" + std::to_string(index) + "]";
}

// The library reads through this, which puts a checkpoint into its loop.
class Cursor : public std::iterator_traits<std::istreambuf_iterator<char>> {
 public:
  explicit Cursor(std::string_view::iterator at) : at_(at) {}

  char operator*() const { return *at_; }
  Cursor& operator++() {
    if (++count_ % kBytesBetweenCheckpoints == 0) Checkpoint(kBytesBetweenCheckpoints);
    ++at_;
    return *this;
  }
  bool operator==(const Cursor& other) const { return at_ == other.at_; }

 private:
  std::string_view::iterator at_;
  std::size_t count_ = 0;
};

// A first pass, for what the tree would hide: where a syntax error is, and keys given twice.
class Checker : public nlohmann::json_sax<Json> {
 public:
  explicit Checker(std::string_view source) : source_(source) {}

  bool null() override { return Count(); }
  bool boolean(bool /*value*/) override { return Count(); }
  bool number_integer(number_integer_t /*value*/) override { return Count(); }
  bool number_unsigned(number_unsigned_t /*value*/) override { return Count(); }
  bool number_float(double value, const std::string& text) override {
    if (value == 0 && !ParseNumber(text)) Fail(Path(), Quoted(text) + " is out of range");
    return Count();
  }
  bool string(std::string& /*value*/) override { return Count(); }
  bool binary(binary_t& /*value*/) override { return Count(); }
  bool start_object(std::size_t /*size*/) override { return Enter(); }
  bool start_array(std::size_t /*size*/) override { return Enter(); }
  bool end_object() override { return Leave(); }
  bool end_array() override { return Leave(); }

  bool key(std::string& key) override {
    const auto [place, is_new] = levels_.back().keys.insert(key);
    levels_.back().key = &*place;
    if (!is_new) Fail(Path(), "this key is given twice");
    return true;
  }

  bool parse_error(std::size_t position, const std::string& /*token*/,
                   const Json::exception& error) override {
    // The library's text opens with a code and a place, and goes on to quote raw bytes.
    std::string_view reason = error.what();
    const std::size_t dash = reason.find(" - ");
    reason.remove_prefix(dash != reason.npos ? dash + 3 : reason.find("] ") + 2);
    reason = reason.substr(0, std::min<std::size_t>(reason.find("; last read"), 120));
    FailAt(source_, std::max<std::size_t>(position, 1) - 1, "not valid JSON: " + Printable(reason));
  }

 private:
  struct Level {
    std::set<std::string> keys;
    const std::string* key = nullptr;
    std::size_t index = 0;
  };

  bool Count() {
    if (!levels_.empty()) ++levels_.back().index;
    return true;
  }
  bool Enter() {
    if (levels_.size() == kMaxJsonDepth) Fail(Path(), "nested over 16 deep");
    levels_.emplace_back();
    return true;
  }
  bool Leave() {
    levels_.pop_back();
    return Count();
  }
  [[nodiscard]] std::string Path() const {
    std::string path;
    for (const Level& level : levels_) {
      path = level.key ? Member(path, *level.key) : Element(path, level.index);
    }
    return path;
  }

  std::string_view source_;
  std::vector<Level> levels_;
};

// A value, and its path for errors.
struct Node {
  const Json& json;
  std::string path;

  void Require(bool holds, const std::string& expected) const {
    if (!holds) Fail(path, "expected " + expected + ", but found " + json.type_name());
  }

  [[nodiscard]] double Number() const {
    Require(json.is_number(), "a number");
    return json.get<double>();
  }

  [[nodiscard]] const std::string& String() const {
    Require(json.is_string(), "a string");
    return json.get_ref<const std::string&>();
  }

  [[nodiscard]] std::vector<Node> Elements(const std::string& of) const {
    Require(json.is_array(), "an array of " + of);
    std::vector<Node> elements;
    for (const Json& element : json) elements.push_back({element, Element(path, elements.size())});
    return elements;
  }

  [[nodiscard]] std::vector<std::pair<std::string, Node>> Members() const {
    Require(json.is_object(), "an object");
    std::vector<std::pair<std::string, Node>> members;
    for (auto member = json.begin(); member != json.end(); ++member) {
      members.emplace_back(member.key(), Node{*member, Member(path, member.key())});
    }
    return members;
  }

  // A misspelt key would silently change the problem.
  void AllowOnly(std::initializer_list<std::string_view> keys) const {
    Require(json.is_object(), "an object");
    for (auto member = json.begin(); member != json.end(); ++member) {
      if (std::ranges::find(keys, member.key()) != keys.end()) continue;
      std::string known;
      for (const std::string_view key : keys) known += (known.empty() ? "" : ", ") + Quoted(key);
      Fail(Member(path, member.key()), "unknown key; the keys here are " + known);
    }
  }

  [[nodiscard]] bool Has(const char* key) const {
    return json.contains(key) && !json.at(key).is_null();
  }

  [[nodiscard]] Node operator[](const char* key) const {
    if (!json.contains(key)) Fail(path, Quoted(key) + " is missing");
    return {json.at(key), Member(path, key)};
  }
};

Signomial ReadTerms(const Node& node) {
  if (node.json.is_number()) return node.Number();
  Signomial sum;
  for (const Node& term : node.Elements("terms")) {
    Checkpoint();
    term.AllowOnly({"c", "e"});
    Monomial monomial{term["c"].Number()};
    if (term.Has("e")) {
      for (const auto& [name, exponent] : term["e"].Members()) {
        monomial.factors.push_back({name, exponent.Number()});
      }
    }
    try {
      sum += Signomial({std::move(monomial)});
    } catch (const std::invalid_argument& error) {
      Fail(term.path, error.what());
    }
  }
  return sum;
}

Constraint ReadConstraint(const Node& node) {
  node.AllowOnly({"name", "lhs", "op", "rhs"});
  const Node op = node["op"];
  const std::string& symbol = op.String();
  if (symbol != "<=" && symbol != ">=" && symbol != "==") {
    Fail(op.path, "expected '<=', '>=' or '==', but found " + Quoted(symbol));
  }
  const Relation relation = symbol == "<="   ? Relation::kAtMost
                            : symbol == ">=" ? Relation::kAtLeast
                                             : Relation::kEqual;
  return {ReadTerms(node["lhs"]), relation, ReadTerms(node["rhs"]),
          node.Has("name") ? node["name"].String() : ""};
}

}  // namespace

Model ReadJsonForm(std::string_view source) {
  Checker checker(source);
  const Cursor begin(source.begin());
  const Cursor end(source.end());
  Json::sax_parse(begin, end, &checker);
  const Json json = Json::parse(begin, end);
  const Node root{json, ""};
  if (root.Has("format")) {
    const std::string fault = FormatFault(root["format"].Number());
    if (!fault.empty()) Fail(".format", fault);
  }
  root.AllowOnly({"format", "name", "source", "constants", "minimize", "maximize", "constraints",
                  "start", "integer"});

  Model model;
  model.maximize = root.Has("maximize");
  if (model.maximize && root.Has("minimize")) Fail("", "give 'minimize' or 'maximize', not both");
  const Node objective = root[model.maximize ? "maximize" : "minimize"];
  if (objective.json.empty()) Fail(objective.path, "expected at least one term");
  model.objective = ReadTerms(objective);
  if (root.Has("constraints")) {
    for (const Node& node : root["constraints"].Elements("constraints")) {
      model.Add(ReadConstraint(node));
    }
  }
  if (root.Has("constants")) {
    for (const auto& [name, value] : root["constants"].Members()) {
      value.Require(value.json.is_number() || value.json.is_array(), "a number or terms");
      model.constants[name] = ReadTerms(value);
    }
  }
  if (root.Has("start")) {
    for (const auto& [name, value] : root["start"].Members()) {
      if (value.Number() <= 0) Fail(value.path, "a start must be positive");
      model.start[name] = value.Number();
    }
  }
  if (root.Has("integer")) {
    for (const Node& name : root["integer"].Elements("names")) model.integers.insert(name.String());
  }
  return model;
}

}  // namespace gp::internal
