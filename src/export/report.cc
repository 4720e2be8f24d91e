#include <boost/property_tree/detail/xml_parser_utils.hpp>
#include <format>

#include "src/export/export.h"
#include "src/export/summary.h"

namespace quantplan {
namespace {

constexpr std::string_view kHead = R"(<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<title>quantplan report</title>
<style>
:root { color-scheme: light dark; }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem; }
table { border-collapse: collapse; }
th, td { padding: .2rem .8rem; border-bottom: 1px solid #8884; }
.l { text-align: left; overflow-wrap: anywhere; }
.r { text-align: right; font-variant-numeric: tabular-nums; white-space: nowrap; }
</style>
)";

std::string Escaped(const std::string& text) {
  return boost::property_tree::xml_parser::encode_char_entities(text);
}

}  // namespace

std::string ReportHtml(const Profile& profile, const Plan& plan) {
  const Summary summary = Summarize(profile, plan);
  std::string page =
      std::format("{}<h1>Plan for the target {}</h1>\n", kHead, Escaped(plan.target));
  for (const std::string& sentence : summary.sentences)
    page += std::format("<p>{}</p>\n", Escaped(sentence));
  for (const TextTable& table : summary.tables) {
    page += std::format("<h2>{}</h2>\n<table>\n", table.title);
    for (const Names& row : table.rows) {
      page += "<tr>";
      for (size_t c = 0; c < row.size(); ++c) {
        page += std::format("<{0} class={1}>{2}</{0}>", &row == table.rows.data() ? "th" : "td",
                            table.alignment[c], Escaped(row[c]));
      }
      page += "</tr>\n";
    }
    page += "</table>\n";
  }
  return page + "</html>\n";
}

}  // namespace quantplan
