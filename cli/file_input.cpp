#include "file_input.hpp"

#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <memory>

#include "io/stated_type.hpp"

namespace fewbits::cli {
namespace {

class ProgressLine {
 public:
  ProgressLine() = default;
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() { std::fputs(kWipe, stderr); }

  void show(double share, const std::string& name) {
    constexpr std::size_t kBar = 20;
    const auto now = std::chrono::steady_clock::now();
    if (now < next_) return;
    next_ = now + std::chrono::milliseconds(100);
    // Short enough not to wrap, which would leave lines behind.
    fmt::print(stderr, "{}[{:<{}}] {:3.0f}% {:.50}", kWipe,
               std::string(static_cast<std::size_t>(share * kBar), '#'), kBar, 100 * share,
               detail::printable(name));
  }

 private:
  static constexpr const char* kWipe = "\r\x1b[K";
  std::chrono::steady_clock::time_point next_;
};

}  // namespace

void FileInput::add_arguments(std::vector<Argument>& arguments) {
  arguments.insert(
      arguments.end(),
      {{"--only", &patterns.only, "Take only the tensors or modules that match, as in '*.mlp.*'",
        false, "PATTERN"},
       {"--skip", &patterns.skip, "Leave the tensors or modules that match", false, "PATTERN"},
       {"--dtype", &dtype, "The stored type, where the file does not tell", false, "TYPE"},
       {"--shape", &shape, "The shape of a raw file, as in 64,128", false, "SHAPE"}});
}

detail::TensorFile FileInput::open(detail::Listing listing) const {
  LoadOptions options{.dtype = dtype};
  if (shape) options.shape = detail::parse_shape(*shape);
  detail::TensorFile file = detail::list_tensors(TensorLocation::parse(location), options,
                                                 detail::Access::read_only, listing);
  detail::make_readable({&file, 1}, options, [&](const detail::FileTensor& tensor) {
    return listing == detail::Listing::logical && patterns.chooses(tensor.name);
  });
  patterns.check_against(file);
  return file;
}

detail::Progress terminal_progress() {
  if (::isatty(STDERR_FILENO) == 0) return {};
  return [line = std::make_shared<ProgressLine>()](double share, const std::string& name) {
    line->show(share, name);
  };
}

}  // namespace fewbits::cli
