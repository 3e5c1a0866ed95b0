#include "core/temporary.hpp"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <random>

#include "core/text.hpp"

namespace fewbits::detail {
namespace {

/// The list only grows, so that a signal handler can walk it at any moment.
struct TemporaryName {
  std::string path;
  const TemporaryName* older;
};
std::atomic<const TemporaryName*> newest_temporary{nullptr};
std::atomic<bool> handles_signals{false};

void remove_temporaries_and_end(int signal) {
  for (const TemporaryName* name = newest_temporary; name != nullptr; name = name->older) {
    if (::unlink(name->path.c_str()) != 0) ::rmdir(name->path.c_str());
  }
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

}  // namespace

std::filesystem::path temporary_in(const std::filesystem::path& folder) {
  std::random_device random;
  std::filesystem::path path =
      folder / fmt::format(".fewbits-{:08x}{:08x}.tmp", random(), random());
  remove_on_signals(path);
  return path;
}

void remove_on_signals(const std::filesystem::path& path) {
  if (!handles_signals) return;
  auto* name = new TemporaryName{path.string(), newest_temporary};
  while (!newest_temporary.compare_exchange_weak(name->older, name)) {
  }
}

void remove_temporaries_on_signals() {
  handles_signals = true;
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGPIPE}) {
    // nohup and background jobs ignore some of these, and must go on doing so.
    struct sigaction before{};
    ::sigaction(signal, nullptr, &before);
    if (before.sa_handler != SIG_IGN) std::signal(signal, &remove_temporaries_and_end);
  }
  std::signal(SIGXFSZ, SIG_IGN);
}

}  // namespace fewbits::detail
