#include "core/memory_limit.hpp"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <fstream>

#include "core/fail.hpp"

namespace fewbits::detail {
namespace {

/// Less is not worth the time that reading the limits takes.
constexpr double kLeastCheckedBytes = 16 << 20;

/// In pages, from /proc/self/statm. All are 0 where there is none.
struct PagesInUse {
  double mapped = 0, resident = 0, shared = 0, text = 0, unused = 0, data = 0;
};

double resource_limit(int resource) {
  rlimit limit{};
  if (::getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return INFINITY;
  return static_cast<double>(limit.rlim_cur);
}

}  // namespace

double control_group_limit(const std::filesystem::path& root) {
  double lowest = INFINITY;
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string id, controllers, group; std::getline(groups, id, ':') &&
                                           std::getline(groups, controllers, ':') &&
                                           std::getline(groups, group);) {
    // Version 2 has one hierarchy, and version 1 one for each controller.
    if (!controllers.empty() && controllers != "memory") continue;
    const char* name = controllers.empty() ? "memory.max" : "memory.limit_in_bytes";
    std::filesystem::path folder = root / "sys/fs/cgroup" / controllers;
    for (const auto& part : std::filesystem::path(group)) {
      folder /= part.relative_path();
      if (double bytes = 0; std::ifstream(folder / name) >> bytes) lowest = std::min(lowest, bytes);
    }
  }
  return lowest;
}

void require_memory(double bytes, std::string_view what) {
  if (bytes < kLeastCheckedBytes) return;
  PagesInUse used;
  std::ifstream("/proc/self/statm") >> used.mapped >> used.resident >> used.shared >> used.text >>
      used.unused >> used.data;
  const auto page = static_cast<double>(::sysconf(_SC_PAGESIZE));
  const double held = (used.resident - used.shared) * page;
  const auto [left, limit] = std::min<std::pair<double, std::string_view>>(
      {{static_cast<double>(::sysconf(_SC_PHYS_PAGES)) * page - held, "this machine"},
       {control_group_limit() - held, "the control group's limit"},
       {resource_limit(RLIMIT_AS) - used.mapped * page, "ulimit -v"},
       {resource_limit(RLIMIT_DATA) - used.data * page, "ulimit -d"}});
  constexpr double kGibibyte = 1 << 30;
  if (bytes > left) {
    fail("{} needs about {:.3g} GiB of memory, but {} leaves {:.3g}", what, bytes / kGibibyte,
         limit, std::max(left, 0.0) / kGibibyte);
  }
}

}  // namespace fewbits::detail
