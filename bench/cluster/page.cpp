// A report as one HTML page, with no script and nothing to fetch.
#include "../common/json.hpp"
#include "report.hpp"

#include <algorithm>
#include <set>

namespace bench::cluster {
namespace {

constexpr std::string_view head = R"(<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>cluster_check</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff; max-width: 64em; margin: 2em auto;
       padding: 0 1em; overflow-wrap: anywhere }
h1 { font-size: 1.5em; color: #17663a } h2 { font-size: 1.15em; margin-top: 2em }
.bad { color: #b3261e; font-weight: 600 } text.bad { fill: #b3261e }
.wide { overflow-x: auto } table { border-collapse: collapse; overflow-wrap: normal }
th, td { padding: .2em .8em; border-bottom: 1px solid #d9dee5; text-align: right; font-variant-numeric: tabular-nums }
th:first-child, td:first-child, .words th, .words td { text-align: left }
svg { max-width: 100%; height: auto; font-size: 12px }
.key span { display: inline-block; margin-right: 1.2em }
.key i { display: inline-block; width: 1em; height: 1em; margin-right: .3em; vertical-align: -.15em; border: 1px solid #aab }
</style>
)";

struct Shade {
  double from;  ///< The share of the usual speed.
  std::string_view colour;
  std::string_view meaning;
};

/// They darken in order, so that they can be told apart without seeing colours.
constexpr std::array<Shade, 7> shades{{{0.9, "#e3eef6", "90% or more"},
                                       {0.8, "#fde8b0", "80 to 90%"},
                                       {0.6, "#f8b860", "60 to 80%"},
                                       {0.4, "#ea7740", "40 to 60%"},
                                       {1e-12, "#b3261e", "under 40%"},
                                       {0, "#2b1030", "failed"},
                                       {-1, "#ffffff", "not measured"}}};

std::string escaped(std::string_view text) {
  std::string out;
  for (const char c : as_utf8(text)) {
    std::string_view("&<>\"'").find(c) == std::string_view::npos ? out += c : out += cat("&#", int{c}, ';');
  }
  return out;
}

std::string list_of(const std::vector<std::string>& items) {
  std::string html;
  for (const std::string& item : items) html += cat("<li>", escaped(item), ".</li>\n");
  return items.empty() ? "" : cat("<ul>\n", html, "</ul>\n");
}

class HeatMap {
 public:
  explicit HeatMap(const Report& report)
      : report_(report), count_(report.hosts.size()), cell_(std::clamp<std::size_t>(768 / count_, 3, 48)) {
    for (const Finding& finding : report.findings) accused_.insert(finding.hosts.begin(), finding.hosts.end());
    for (const Host& host : report.hosts)  // Linux allows 64 characters.
      margin_ = std::max(margin_, 16 + 8 * std::min<std::size_t>(host.name.size(), 64));
  }

  [[nodiscard]] std::string html() const {
    const std::size_t side = margin_ + count_ * cell_;
    std::string svg =
        cat("<svg role='img' aria-label='The speed of each pair of hosts' width='", side, "' height='", side,
            "' viewBox='0 0 ", side, ' ', side, "'>\n", rectangle(0, 0, count_ * cell_, shades[0]), "/>\n");
    for (std::size_t a = 0; a < count_; ++a) {
      svg += labels(a);
      for (std::size_t b = 0; b < count_; ++b) svg += cell(a, b);
    }
    std::string key;
    for (const Shade& shade : shades)
      key += cat("<span><i style='background: ", shade.colour, "'></i>", shade.meaning, "</span>");
    return cat(
        "<h2>Pairs of hosts</h2>\n<p>Each cell is the bus bandwidth of an allreduce between two hosts, in GB/s, ",
        "and its shade is the share of the usual speed. A slow host is a row and a column. A slow link is one ",
        "cell on each side of the diagonal.</p>\n<p class='key'>", key, "</p>\n", svg, "</svg>\n");
  }

 private:
  [[nodiscard]] std::string rectangle(std::size_t row, std::size_t column, std::size_t side, const Shade& shade) const {
    return cat("<rect x='", margin_ + column * cell_, "' y='", margin_ + row * cell_, "' width='", side, "' height='",
               side, "' fill='", shade.colour, cell_ >= 12 ? "' stroke='#fff'" : "'");
  }

  /// Where all names would not fit, only the accused have theirs.
  [[nodiscard]] std::string labels(std::size_t host) const {
    if (cell_ < 12 && !accused_.contains(host)) return {};
    const std::size_t at = margin_ + host * cell_ + cell_ / 2 + 4;
    const std::string rest =
        cat(accused_.contains(host) ? " class='bad'>" : ">", escaped(report_.hosts[host].name), "</text>");
    return cat("<text x='", margin_ - 6, "' y='", at, "' text-anchor='end'", rest, "<text transform='translate(", at,
               ' ', margin_ - 6, ") rotate(-90)'", rest, '\n');
  }

  /// Among many hosts the healthy cells are left to the background, or the page would take tens of megabytes.
  [[nodiscard]] std::string cell(std::size_t a, std::size_t b) const {
    const Outcome* outcome = report_.find(pair_of(a, b));
    const double share = outcome == nullptr ? -1 : outcome->failed() ? 0 : outcome->figure() / usual();
    const Shade& shade = *std::ranges::find_if(shades, [share](const Shade& one) { return share >= one.from; });
    if (cell_ < 12 && &shade == shades.data()) return {};
    const std::string title = cat(report_.hosts[a].name, " and ", report_.hosts[b].name, ": ",
                                  share > 0 ? with_unit(outcome->figure(), Metric::pair) : std::string(shade.meaning));
    std::string svg =
        cat(rectangle(a, b, cell_, shade), a == b ? "/>" : cat("><title>", escaped(title), "</title></rect>"));
    if (cell_ < 48 || share <= 0) return svg + '\n';
    return cat(svg, "<text x='", margin_ + b * cell_ + cell_ / 2, "' y='", margin_ + a * cell_ + cell_ / 2 + 4,
               "' text-anchor='middle' font-size='11' pointer-events='none'", share < 0.4 ? " fill='#fff'>" : ">",
               rounded(outcome->figure()), "</text>\n");
  }

  [[nodiscard]] double usual() const {
    const auto found = report_.usual.find(Metric::pair);
    return found != report_.usual.end() ? found->second : 1e-12;
  }

  const Report& report_;
  std::size_t count_;
  std::size_t cell_;
  std::size_t margin_ = 0;
  std::set<std::size_t> accused_;
};

std::string cells_of(const Report& report, Test test, std::size_t host) {
  const Outcome* outcome = report.find({test, {host}});
  const std::size_t stride = metrics_of(test).size();
  std::string html;
  for (std::size_t m = 0; m < stride; ++m) {
    const bool measured = outcome != nullptr && !outcome->failed();
    const std::string least = measured ? rounded(std::ranges::min(Positions{m, stride}.in(*outcome))) : "";
    const std::string most = measured ? rounded(std::ranges::max(Positions{m, stride}.in(*outcome))) : "";
    html += cat("<td>", least, least == most ? "" : " to " + most, "</td>");
  }
  return html;
}

std::string host_table(const Report& report) {
  std::string html =
      "<h2>Each host alone</h2>\n<p>Memory and arithmetic run from the slowest device to the fastest. "
      "The collectives show bus bandwidth.</p>\n<div class='wide'><table>\n<tr><th>host</th><th>devices</th>";
  for (std::size_t m = 0; m < static_cast<std::size_t>(Metric::pair); ++m)
    html += cat("<th>", metrics[m].key, "<br>", metrics[m].unit, "</th>");
  const auto excluded = report.to_exclude();
  for (std::size_t host = 0; host < report.hosts.size(); ++host) {
    html += cat("</tr>\n<tr><td", std::ranges::binary_search(excluded, host) ? " class='bad'>" : ">",
                escaped(report.hosts[host].name), "</td><td>", report.hosts[host].devices, "</td>",
                cells_of(report, Test::devices, host), cells_of(report, Test::host, host));
  }
  return html + "</tr>\n</table></div>\n";
}

std::string version_table(const Report& report) {
  std::string rows;
  for (const auto& [what, holders] : report.differences()) {
    for (const auto& [value, hosts] : holders) {
      std::string names;
      for (const std::string& name : report.names(hosts)) names += cat(names.empty() ? "" : ", ", name);
      rows += cat("<tr><td>", escaped(what), "</td><td>", escaped(value), "</td><td>", escaped(names), "</td></tr>\n");
    }
  }
  if (rows.empty()) return "<h2>Versions</h2>\n<p>All hosts have the same.</p>\n";
  return cat("<h2>Versions that differ</h2>\n<div class='wide'><table class='words'>\n",
             "<tr><th>what</th><th>version</th><th>hosts</th></tr>\n", rows, "</table></div>\n");
}

}  // namespace

std::string page_of(const Report& report) {
  const std::vector<std::string> comparisons = report.describe(report.comparisons);
  const std::string excluded = exclude_list_of(report);
  return cat(head, report.ok() ? "<h1>" : "<h1 class='bad'>", report.headline(), "</h1>\n",
             list_of(report.describe(report.findings)),
             excluded.empty()
                 ? ""
                 : cat("<p>To keep jobs off them: <code>sbatch --exclude=", escaped(excluded), "</code></p>\n"),
             report.usual.empty() ? "" : cat("<p>Usual figures: ", report.usual_figures(), ".</p>\n"),
             report.hosts.size() > 1 ? HeatMap(report).html() : "", host_table(report),
             report.hosts.size() > 1 ? version_table(report) : "",
             comparisons.empty() ? "" : "<h2>Beside others' measurements</h2>\n", list_of(comparisons),
             report.notes.empty() ? "" : "<h2>Notes</h2>\n", list_of(report.notes), "</html>\n");
}

}  // namespace bench::cluster
