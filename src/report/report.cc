#include <format>
#include <set>

#include "src/report/report.h"
#include "src/report/report_parts.h"
#include "src/report/summary.h"
#include "src/report/summary_gguf.h"

namespace quantplan {
namespace report {
namespace {

constexpr unsigned char kStyle[] = {
#embed "report.css"
    , 0};

std::string TableHtml(const TextTable& table) {
  std::string html = std::format("<section><h2>{}</h2>\n<table>\n", Escaped(table.title));
  for (const Names& row : table.rows) {
    html += "<tr>";
    for (size_t c = 0; c < row.size(); ++c) {
      html += std::format("<{0} class={1}>{2}</{0}>", &row == table.rows.data() ? "th" : "td",
                          table.alignment[c], Escaped(row[c]));
    }
    html += "</tr>\n";
  }
  return html + "</table></section>\n";
}

std::string ListHtml(std::string_view title, std::string_view css_class, const Names& sentences) {
  if (sentences.empty()) return "";
  std::string html = std::format("<section class={}><h2>{}</h2>\n<ul>\n", css_class, title);
  for (const std::string& sentence : sentences) html += "<li>" + Escaped(sentence) + "</li>\n";
  return html + "</ul></section>\n";
}

std::string Legend(const Plan& plan) {
  std::set<int> widths;
  for (const auto& [id, format] : plan.allocation()) widths.insert(format.bits);
  std::string html = "<p class=legend>Bits";
  for (const int bits : widths)
    html += std::format(" <span class='chip {}'>{}</span>", ClassOf(bits), BitsText(bits));
  return html + "</p>\n";
}

std::string Body(const Profile& profile, const Plan& plan) {
  const Summary summary = Summarize(profile, plan);
  Names notes = summary.sentences;
  notes.insert(notes.end(), summary.notes.begin(), summary.notes.end());
  const bool is_gguf = profile.structure.is_gguf();
  std::string html = std::format("<header><h1>Plan for the target {}</h1>\n{}</header>\n",
                                 Escaped(plan.target), is_gguf ? TypeLegend(plan) : Legend(plan)) +
                     ListHtml("Warnings", "warnings", plan.warnings);
  if (!plan.feasible()) return html + ListHtml("No plan meets the limits", "warnings", notes);

  html += "<div class=pairs>\n";
  std::string tables_of_words;
  for (const TextTable& table : summary.tables) {
    // These are shown further down, where they have the page's whole width.
    if (table.title == "Layers" || table.title == "Kinds of tensor") continue;
    const bool has_numbers = table.alignment.find('r') != std::string::npos;
    (has_numbers ? html : tables_of_words) += TableHtml(table);
  }
  const std::string words = "<div class=words>" +
                            ListHtml("What each limit costs", "costs", summary.costs) +
                            ListHtml("Notes", "notes", notes) + tables_of_words + "</div></div>\n";
  if (is_gguf) {
    const std::vector<StepFigures> tensors = FiguresOfTensors(profile.structure, plan);
    return html + FrontierChart(profile, plan, kFileSize) + ErrorChart(tensors, "tensor") + words +
           TableHtml(KindTable(profile.structure, plan)) + TensorTable(profile, plan, tensors);
  }
  const std::vector<StepFigures> steps = FiguresOf(profile.structure, plan);
  return html + FrontierChart(profile, plan, kWeights) + FrontierChart(profile, plan, kTraffic) +
         ErrorChart(steps) + MemoryChart(steps, plan) + words + GraphTable(profile, plan, steps);
}

}  // namespace

std::string Escaped(const std::string& text) {
  std::string html;
  for (const char c : Printable(text)) {
    const bool special = std::string_view("<>&\"'").find(c) != std::string_view::npos;
    html += !special   ? std::string(1, c)
            : c == '<' ? "&lt;"
            : c == '>' ? "&gt;"
                       : std::format("&#{:d};", c);
  }
  return html;
}

std::string ClassOf(int bits) {
  return bits > 16 ? "float" : bits > 8 ? "wide" : "b" + std::to_string(bits);
}

}  // namespace report

std::string ReportHtml(const Profile& profile, const Plan& plan) {
  return std::format(R"(<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>quantplan report</title>
<style>
{}</style>
<main class="report">
{}</main>
</html>
)",
                     reinterpret_cast<const char*>(report::kStyle), report::Body(profile, plan));
}

}  // namespace quantplan
