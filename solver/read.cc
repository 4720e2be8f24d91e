#include "solver/read.h"

#include <cmath>

#include "solver/internal/forms.h"
#include "solver/internal/text.h"

namespace gp {
namespace {

using internal::Quoted;
using internal::Trimmed;

std::vector<std::string_view> Split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (std::size_t begin = 0, end = 0; end != text.npos; begin = end + 1) {
    end = text.find(separator, begin);
    parts.push_back(Trimmed(text.substr(begin, end - begin)));
  }
  return parts;
}

}  // namespace

Model ReadModel(std::string_view text) { return ReadModel(text, {}); }

Model ReadModel(std::string_view text, const std::vector<NamedValue>& settings) {
  if (text.size() > kMaxProblemBytes) throw InputError("the problem is over 64 MiB long");
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  if (const std::size_t zero = text.find('\0'); zero != text.npos) {
    internal::FailAt(text, zero, "a zero byte, as in UTF-16; save the file as UTF-8 text");
  }
  const bool json = Trimmed(text).starts_with('{') || Trimmed(text).starts_with('[');
  Model model = json ? internal::ReadJsonForm(text) : internal::ReadTextForm(text, settings);
  for (const auto& [name, value] : settings) {
    if (!model.constants.contains(name)) {
      throw InputError("cannot set " + Quoted(name) + ": it is not a constant");
    }
    model.constants[name] = value;
  }
  return model;
}

NamedValue ReadSetting(std::string_view text) {
  const std::size_t equals = text.rfind('=');
  if (equals == text.npos) throw InputError("set " + Quoted(text) + ": write NAME=VALUE");
  const std::string_view written = text.substr(equals + 1);
  const auto value = internal::ParseNumber(written);
  if (!value) {
    throw InputError("set " + Quoted(text) + ": " + Quoted(written) + " is not a finite number");
  }
  return {std::string(Trimmed(text.substr(0, equals))), *value};
}

Sweep ReadSweep(std::string_view text) {
  const auto fault = [&](const std::string& message) {
    return InputError("sweep " + Quoted(text) + ": " + message);
  };
  const auto number = [&](std::string_view part) {
    const auto value = internal::ParseNumber(part);
    if (!value) throw fault(Quoted(part) + " is not a finite number");
    return *value;
  };
  const std::string usage = "write NAME=FIRST:LAST:COUNT, with :log or not, or NAME=VALUE,VALUE";
  const std::size_t equals = text.rfind('=');
  if (equals == text.npos) throw fault(usage);
  Sweep sweep{std::string(Trimmed(text.substr(0, equals)))};
  const auto range = Split(text.substr(equals + 1), ':');
  if (range.size() == 1) {
    for (const std::string_view part : Split(range[0], ',')) sweep.values.push_back(number(part));
    return sweep;
  }

  const bool logarithmic = range.size() == 4 && range[3] == "log";
  if (range.size() != 3 && !logarithmic) throw fault(usage);
  const double first = number(range[0]), last = number(range[1]), count = number(range[2]);
  if (count < 2 || count > 10'000 || count != std::round(count)) {
    throw fault("the count must be a whole number from 2 to 10000");
  }
  if (logarithmic && (first <= 0 || last <= 0)) throw fault("a log range must be positive");
  sweep.values = {first};
  for (int i = 1; i < count - 1; ++i) {
    const double t = i / (count - 1);
    const double value =
        logarithmic ? std::pow(first, 1 - t) * std::pow(last, t) : std::lerp(first, last, t);
    // Rounding makes the middle of 0.1:0.5:5 the 0.3 that was meant.
    sweep.values.push_back(number(internal::RoundedNumber(value, 15)));
  }
  sweep.values.push_back(last);
  return sweep;
}

}  // namespace gp
