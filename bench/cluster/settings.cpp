#include "settings.hpp"

#include "../common/flags.hpp"
#include "published.hpp"

namespace bench::cluster {
namespace {

void take_floors(std::string_view list, Settings& settings) {
  for (const std::string_view item : split(list, ',')) {
    const auto words = split(item, '=');
    const auto* const metric = std::ranges::find(metrics, trim(words.front()), &MetricName::key);
    require(words.size() == 2 && metric != metrics.end(), "Write NAME=NUMBER, such as pair=40,memory=1200. The names ",
            "are memory, arithmetic, all_reduce, all_gather, reduce_scatter, pair and job.");
    settings.floors[static_cast<std::size_t>(metric - metrics.begin())] = number(trim(words.back()), 0.0, 1e9);
  }
}

std::string known_instance_type(std::string_view text) {
  require(text == "none" || !published_for(text).empty(),
          "There are figures for p3dn, p4d, p4de and p5. Or give none.");
  return std::string(text);
}

std::size_t message_size(std::string_view text) {
  const std::size_t bytes = byte_size(text);
  require(bytes >= std::size_t{64} << 10U, "Give at least 64K.");
  return bytes / 1024 * 1024;
}

auto path_into(std::string& target) {
  return [&target](std::string_view text) {
    require(!text.empty(), "Give a path.");
    target = text;
  };
}

}  // namespace

Standards Settings::standards_for(const std::vector<Host>& hosts) const {
  const bool gpus = std::ranges::any_of(hosts, &Host::gpus);
  // A CPU is more often shared, so its figures vary more.
  Standards standards{least_share.value_or(gpus ? 0.8 : 0.7), floors, instance_type.value_or(""),
                      bytes.value_or(gpus ? published_bytes : std::size_t{2} << 20U),
                      seconds.value_or(gpus ? 0.5 : 0.1)};
  const auto machine = hosts[0].versions.find("machine");
  if (!instance_type && machine != hosts[0].versions.end()) standards.instance_type = machine->second;
  return standards;
}

std::optional<Settings> parse_settings(int argc, char** argv) {
  using Text = std::string_view;
  Settings s;
  s.timeout = Environment::current().seconds("ACCEL_TIMEOUT").value_or(s.timeout);
  const std::vector<Flag> flags{
      {'g', "ngpus", "N", "devices for each task (its share of its host's)", number_into(s.devices_per_task, 1, 2048)},
      {0, "floor", "NAME=X,...", "the least GB/s or GFLOP/s, such as pair=40", [&](Text t) { take_floors(t, s); }},
      {0, "slow-below", "SHARE", "a part is slow below this share of its peers' speed (0.8 on GPUs, 0.7 on CPUs)",
       [&](Text t) { s.least_share = number(t, 0.0, 1.0); }},
      {0, "instance-type", "NAME", "p3dn, p4d, p4de, p5 or none (what the machine says)",
       [&](Text t) { s.instance_type = known_instance_type(t); }},
      {0, "size", "SIZE", "the bytes of each collective (1G on GPUs, 2M on CPUs)",
       [&](Text t) { s.bytes = message_size(t); }},
      {0, "min-time", "SECONDS", "the length of each measurement (0.5 on GPUs, 0.1 on CPUs)",
       [&](Text t) { s.seconds = number(t, 0.0, 3600.0); }},
      {'T', "timeout", "SECONDS", "how long to wait for a host to join, or a trial to end (ACCEL_TIMEOUT, or 60)",
       number_into(s.timeout, 0.1, 1e6)},
      {0, "out", "FOLDER", "where to write report.json, exclude.txt and report.html (out/cluster_check)",
       path_into(s.folder)},
      {0, "json", "FILE", "write the JSON here instead", path_into(s.json)},
      {0, "exclude", "FILE", "write the list for sbatch --exclude here instead", path_into(s.exclude)},
      {0, "html", "FILE", "write the page here instead", path_into(s.html)},
      {0, "verbose", "", "show what each trial writes to standard error", switch_on(s.verbose)},
  };
  if (!parse_flags(argc, argv, "Names a cluster's slow or broken hosts, devices and links. Start it on every host.",
                   flags))
    return std::nullopt;
  return s;
}

}  // namespace bench::cluster
