// A report in words, as JSON, and as a list for Slurm.
#include "report.hpp"

#include "../common/json.hpp"

#include <algorithm>
#include <set>

namespace bench::cluster {
namespace {

std::string joined(const std::vector<std::string>& items, std::string_view separator, std::size_t most = SIZE_MAX) {
  std::string text;
  for (std::size_t i = 0; i < std::min(items.size(), most); ++i) text += cat(i == 0 ? "" : separator, items[i]);
  return items.size() > most ? cat(text, separator, "and ", items.size() - most, " more") : text;
}

/// Slurm would read commas, brackets and slashes as more nodes, or as a file.
bool is_node_name(std::string_view name) {
  const auto is_plain = [](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '-' || c == '.' || c == '_';
  };
  return !name.empty() && name[0] != '-' && std::ranges::all_of(name, is_plain);
}

std::vector<std::string> hosts_accused_of(const Report& report, Finding::Kind kind) {
  std::set<std::size_t> hosts;
  for (const Finding& finding : report.findings) {
    if (finding.kind == kind && finding.hosts.size() == 1) hosts.insert(finding.hosts[0]);
  }
  return report.names({hosts.begin(), hosts.end()});
}

JsonObject figures_of(const Report& report, std::size_t host) {
  JsonObject object;
  object.add("name", report.hosts[host].name).add("model", report.hosts[host].model);
  object.add("devices", report.hosts[host].devices);
  for (const Test test : {Test::devices, Test::host}) {
    const Outcome* outcome = report.find({test, {host}});
    const std::vector<Metric> all = metrics_of(test);
    for (std::size_t m = 0; m < all.size() && outcome != nullptr && !outcome->failed(); ++m) {
      const std::vector<double> figures = Positions{m, all.size()}.in(*outcome);
      test == Test::devices ? object.add(name_of(all[m]).key, figures) : object.add(name_of(all[m]).key, figures[0]);
    }
  }
  JsonObject versions;
  for (const auto& [what, value] : report.hosts[host].versions) versions.add(what, value);
  return object.add("versions", versions);
}

void add_findings(JsonObject& object, const Report& report) {
  using Kind = Finding::Kind;
  std::vector<std::vector<std::string>> slow_links;
  std::vector<JsonObject> slow_devices;
  std::vector<JsonObject> findings;
  for (const Finding& finding : report.findings) {
    const auto names = report.names(finding.hosts);
    if (finding.kind == Kind::slow_link) slow_links.push_back(names);
    if (finding.kind == Kind::slow_device)
      slow_devices.emplace_back().add("host", names[0]).add("device", finding.device);
    findings.emplace_back().add("kind", finding.kind_name()).add("hosts", names).add("device", finding.device);
    findings.back().add("text", report.describe(finding));
  }
  object.add("slow_hosts", hosts_accused_of(report, Kind::slow_host)).add("slow_links", slow_links);
  object.add("slow_devices", slow_devices).add("missing_hosts", hosts_accused_of(report, Kind::missing));
  object.add("findings", findings).add("exclude", report.names(report.to_exclude())).add("notes", report.notes);
}

void add_figures(JsonObject& object, const Report& report) {
  std::vector<JsonObject> hosts;
  std::vector<std::vector<std::optional<double>>> pairs(report.hosts.size());
  for (std::size_t a = 0; a < report.hosts.size(); ++a) {
    hosts.push_back(figures_of(report, a));
    for (std::size_t b = 0; b < report.hosts.size(); ++b) {
      const Outcome* outcome = report.find(pair_of(a, b));
      pairs[a].push_back(outcome != nullptr ? std::optional(outcome->figure()) : std::nullopt);
    }
  }
  JsonObject usual;
  for (const auto& [metric, figure] : report.usual) usual.add(name_of(metric).key, figure);
  std::optional<JsonObject> job;
  if (report.job)
    job.emplace().add("hosts", report.job->hosts.size()).add("bus_bw", report.find(*report.job)->figure());
  std::vector<JsonObject> others;
  for (const auto& [theirs, ours, judged] : report.comparisons) {
    others.emplace_back().add("instance_type", theirs.family).add("metric", name_of(theirs.metric).key);
    others.back().add("figure", theirs.figure).add("source", theirs.source).add("ours", ours).add("judged", judged);
  }
  object.add("bytes", report.standards.bytes).add("usual", usual).add("job", job).add("measured_by_others", others);
  object.add("hosts", hosts).add("pairs", pairs).add("seconds", report.seconds);
}

}  // namespace

std::vector<std::size_t> Report::to_exclude() const {
  std::set<std::size_t> excluded;
  std::map<std::size_t, int> bad_links;
  for (const Finding& finding : findings) {
    if (finding.kind != Finding::Kind::slow_link) excluded.insert(finding.hosts.begin(), finding.hosts.end());
    for (const std::size_t host : finding.hosts) ++bad_links[host];
  }
  for (const Finding& finding : findings) {
    const auto& ends = finding.hosts;
    if (ends.size() != 2 || excluded.contains(ends[0]) || excluded.contains(ends[1])) continue;
    excluded.insert(bad_links[ends[0]] > bad_links[ends[1]] ? ends[0] : ends[1]);
  }
  return {excluded.begin(), excluded.end()};
}

std::vector<std::string> Report::names(const std::vector<std::size_t>& indices) const {
  std::vector<std::string> found;
  found.reserve(indices.size());
  for (const std::size_t index : indices) found.push_back(hosts[index].name);
  return found;
}

std::string Report::describe(const Finding& finding) const {
  const auto ends = names(finding.hosts);
  const std::string subject = ends.empty()       ? "the whole job"
                              : ends.size() == 2 ? cat("the link between ", ends[0], " and ", ends[1])
                              : finding.device   ? cat("device ", *finding.device, " of ", ends[0])
                                                 : ends[0];
  return cat(subject, ' ', finding.words().verb, ": ", finding.evidence);
}

std::string Report::describe(const Comparison& comparison) const {
  const auto& [theirs, ours, judged] = comparison;
  return cat(name_of(theirs.metric).words, " is ", with_unit(ours, theirs.metric), ", and others have measured ",
             rounded(theirs.figure), " on ", theirs.family, " (", theirs.source, ')',
             judged ? "" : ". Theirs is for 8 GPUs to a host and 1 GiB, which this check was not");
}

std::string Report::headline() const {
  std::size_t devices = 0;
  for (const Host& host : hosts) devices += host.devices;
  const std::string size = cat(counted(hosts.size(), "host"), " with ",
                               counted(devices, std::ranges::any_of(hosts, &Host::gpus) ? "GPU" : "core"));
  if (!ok()) return cat("FAILED: ", counted(findings.size(), "finding"), " on ", size);
  return cat("OK: nothing is slow or broken on ", size);
}

std::string Report::usual_figures() const {
  std::vector<std::string> parts;
  for (const Metric metric : {Metric::memory, Metric::arithmetic, Metric::all_reduce, Metric::pair}) {
    if (usual.contains(metric)) parts.push_back(cat(name_of(metric).words, ' ', with_unit(usual.at(metric), metric)));
  }
  if (job && !find(*job)->failed()) {
    parts.push_back(cat("all_reduce of ", job->hosts.size() < hosts.size() ? "the remaining " : "all ",
                        job->hosts.size(), " hosts ", with_unit(find(*job)->figure(), Metric::job)));
  }
  return joined(parts, ", ");
}

Report::Differences Report::differences() const {
  Differences all;
  for (const Host& host : hosts) {
    for (const auto& [what, value] : host.versions) all[what];
  }
  for (auto& [what, holders] : all) {
    for (std::size_t host = 0; host < hosts.size(); ++host) {
      const auto& versions = hosts[host].versions;
      if (!versions.empty()) holders[versions.contains(what) ? versions.at(what) : "none"].push_back(host);
    }
  }
  std::erase_if(all, [](const auto& entry) { return entry.second.size() < 2; });
  return all;
}

std::string verdict_of(const Report& report) {
  const std::vector<std::string> findings = report.describe(report.findings);
  std::vector<std::string> notes;
  for (const auto& [what, holders] : report.differences()) {
    std::vector<std::string> values;
    for (const auto& [value, hosts] : holders)
      values.push_back(cat(value, " on ", joined(report.names(hosts), ", ", 2)));
    notes.push_back(cat(what, " differs: ", joined(values, "; ", 3)));
  }
  notes.insert(notes.end(), report.notes.begin(), report.notes.end());
  std::vector<std::string> unnamed = report.names(report.to_exclude());
  std::erase_if(unnamed, is_node_name);

  std::string text = cat(report.headline(), ".\n");
  if (!findings.empty()) text += cat("  ", joined(findings, ".\n  ", 8), ".\n");
  if (!report.usual.empty()) text += cat("Usual figures: ", report.usual_figures(), ".\n");
  for (const Comparison& comparison : report.comparisons)
    text += cat("For comparison, ", report.describe(comparison), ".\n");
  if (!notes.empty()) text += cat("Note: ", joined(notes, ".\nNote: ", 5), ".\n");
  if (!unnamed.empty())
    text += cat("Left out of the exclude list, as these cannot be Slurm nodes: ", joined(unnamed, ", ", 4), ".\n");
  return text;
}

std::string json_of(const Report& report) {
  JsonObject object;
  add_findings(object.add("ok", report.ok()), report);
  JsonObject differences;
  for (const auto& [what, holders] : report.differences()) {
    JsonObject values;
    for (const auto& [value, hosts] : holders) values.add(value, report.names(hosts));
    differences.add(what, values);
  }
  add_figures(object.add("versions_that_differ", differences), report);
  return object.text() + '\n';
}

std::string exclude_list_of(const Report& report) {
  std::vector<std::string> names = report.names(report.to_exclude());
  std::erase_if(names, [](const std::string& name) { return !is_node_name(name); });
  return names.empty() ? "" : joined(names, ",") + '\n';
}

}  // namespace bench::cluster
