// cluster_check: names a cluster's slow or broken hosts, devices and links. Start it on every host, under any launcher.
#include "../common/flags.hpp"
#include "../common/output_file.hpp"
#include "agent.hpp"
#include "coordinator.hpp"
#include "report.hpp"

#include <array>
#include <filesystem>
#include <set>

namespace bench::cluster {
namespace {

std::string path_for(const Settings& settings, const std::string& given, const char* name) {
  if (!given.empty()) return given;
  std::error_code shown_on_opening;
  std::filesystem::create_directories(settings.folder, shown_on_opening);
  return std::filesystem::path(settings.folder) / name;
}

int lead(Meeting& meeting, const Settings& settings) {
  const std::array paths{path_for(settings, settings.json, "report.json"),
                         path_for(settings, settings.exclude, "exclude.txt"),
                         path_for(settings, settings.html, "report.html")};
  require(std::set(paths.begin(), paths.end()).size() == paths.size(),
          "--json, --exclude and --html need different files.");
  // A check that is cut off must not look like one that passed, and an empty list of hosts would.
  const OutputFile json(paths[0]);
  const OutputFile page(paths[2]);
  json.write_for_now("{\"ok\": false, \"unfinished\": true}\n");
  page.write_for_now("<!doctype html><title>cluster_check</title><p>The check has not finished.\n");
  const auto folder = std::filesystem::absolute(paths[1]).parent_path();
  if (::access(paths[1].c_str(), W_OK) != 0 && (errno != ENOENT || ::access(folder.c_str(), W_OK) != 0))
    throw_errno(cat("opening ", quote(paths[1])));
  meeting.meet(settings.timeout);
  Child agent([&](Connection& coordinator) {
    meeting.roster.connections.clear();  // Or a task that is given up would not hear of it.
    (void)Agent(meeting, settings, coordinator).run();
  });
  Coordinator cluster(meeting, settings, agent.connection());
  const Report report = diagnose(cluster, cluster.standards());
  std::printf("%s", verdict_of(report).c_str());
  (void)std::fflush(stdout);
  json.write(json_of(report));
  OutputFile(paths[1]).write(exclude_list_of(report));
  page.write(page_of(report));
  std::printf("It took %.0f s, and wrote %s, %s and %s\n", report.seconds, paths[0].c_str(), paths[1].c_str(),
              paths[2].c_str());
  (void)std::fflush(stdout);
  cluster.dismiss(report.ok() ? 0 : 1);
  agent.wait_until(now() + agent_margin);
  return report.ok() ? 0 : 1;
}

int check(const Settings& settings) {
  Meeting meeting = Meeting::discover();
  if (!meeting.info.excluded_because.empty()) return notice(meeting.info.excluded_because), 0;
  if (meeting.info.task() == 0) return lead(meeting, settings);
  meeting.meet(settings.timeout);
  return Agent(meeting, settings, meeting.roster.connections[0]).run();
}

}  // namespace
}  // namespace bench::cluster

int main(int argc, char** argv) {
  return bench::guarded([&] {
    const auto settings = bench::cluster::parse_settings(argc, argv);
    return settings ? bench::cluster::check(*settings) : 0;
  });
}
