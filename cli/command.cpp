#include "command.hpp"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>
#include <new>

#include "core/fail.hpp"
#include "core/temporary.hpp"
#include "core/text.hpp"
#include "fewbits/runtime.hpp"
#include "run.hpp"

namespace fewbits::cli {
namespace {

// CLI11 would take "[qk]" for a list and "{}" for an empty one. No argument can hold this letter.
constexpr char kShield = '\0';

void shield(std::string& word) {
  if (word.ends_with(']') || word.ends_with('}')) word += kShield;
  // It would also take these negative numbers for options.
  const std::string spelled = detail::normalised(word);
  if (spelled == "-inf" || spelled == "-nan" || spelled.starts_with("-.")) word.insert(0, " ");
}

std::string unshielded(std::string word) {
  std::erase(word, kShield);
  return word;
}

template <class T>
T parsed(const std::string& text, const std::string& name) {
  if constexpr (std::is_same_v<T, std::int64_t>) {
    return detail::parse_integer(text, name, INT64_MIN, INT64_MAX);
  } else if constexpr (std::is_same_v<T, double>) {
    return detail::parse_number(text, name);
  } else if constexpr (std::is_same_v<T, bool>) {
    return detail::parse_switch(text, name + " value");
  } else {
    return text;
  }
}

template <class T, class Target>
CLI::Option* add_parsed(CLI::App& app, const Argument& argument, Target* target) {
  const auto store = [target, name = argument.name](const std::string& text) {
    *target = parsed<T>(unshielded(text), name);
  };
  const char* word = std::is_same_v<T, bool> ? "BOOL" : "NUMBER";
  return app.add_option_function<std::string>(argument.name, store, argument.help)
      ->type_name(std::is_same_v<T, std::string> ? "TEXT" : word);
}

template <class T>
CLI::Option* add(CLI::App& app, const Argument& argument, T* target) {
  CLI::Option* option = add_parsed<T>(app, argument, target);
  return argument.required ? option : option->default_str(fmt::format("{}", *target));
}

template <class T>
CLI::Option* add(CLI::App& app, const Argument& argument, std::optional<T>* target) {
  return add_parsed<T>(app, argument, target);
}

CLI::Option* add(CLI::App& app, const Argument& argument, bool* target) {
  return app.add_flag(argument.name, *target, argument.help);
}

CLI::Option* add(CLI::App& app, const Argument& argument, std::vector<std::string>* target) {
  const auto store = [target](const std::vector<std::string>& words) {
    for (const std::string& word : words) target->push_back(unshielded(word));
  };
  return app.add_option_function<std::vector<std::string>>(argument.name, store, argument.help);
}

Exit parse_and_run(std::vector<std::string> arguments) {
  const std::vector<Command> commands{mlp_command(),     diagnose_command(), compare_command(),
                                      cast_command(),    export_command(),   inspect_command(),
                                      formats_command(), sr_check_command()};
  CLI::App app{"Exact low-precision arithmetic for machine learning.", "fewbits"};
  app.set_version_flag("--version", fmt::format("fewbits {}", version()));
  app.footer(
      "Exit status: 0 success, 1 a check failed or a fault was found, 2 wrong usage or\n"
      "unreadable input, 3 undecided.");
  app.require_subcommand(1);
  std::vector<std::string_view> names;
  for (const Command& command : commands) {
    names.push_back(command.name);
    CLI::App& subcommand = *app.add_subcommand(command.name, command.help);
    for (const Argument& argument : command.arguments) {
      CLI::Option* option = std::visit(
          [&](auto* target) { return add(subcommand, argument, target); }, argument.target);
      option->required(argument.required);
      if (!argument.value_name.empty()) option->type_name(argument.value_name);
    }
  }

  if (arguments.empty()) {
    std::fputs(app.help().c_str(), stderr);
    return Exit::usage;
  }
  const std::string first = arguments.front();
  if (!first.starts_with('-') && std::ranges::count(names, first) == 0) {
    detail::fail_unknown("subcommand", first, names);
  }
  for (std::string& word : arguments) shield(word);
  try {
    std::ranges::reverse(arguments);
    app.parse(arguments);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return Exit::success;
  }
  const Command& chosen =
      *std::ranges::find(commands, app.get_subcommands().front()->get_name(), &Command::name);
  Outputs outputs;
  for (const Argument& argument : chosen.arguments) {
    if (!argument.is_report) continue;
    const auto& path = *std::get<std::optional<std::string>*>(argument.target);
    if (path) outputs.declare_report(argument.name, *path);
  }
  return chosen.run(outputs);
}

}  // namespace

Argument json_argument(std::optional<std::string>& destination) {
  return {.name = "--json",
          .target = &destination,
          .help = "Write the result as JSON; - is standard output",
          .value_name = "FILE",
          .is_report = true};
}

int run(std::vector<std::string> arguments) {
  detail::remove_temporaries_on_signals();
  Exit status = Exit::usage;
  try {
    status = parse_and_run(std::move(arguments));
  } catch (const std::bad_alloc&) {
    std::fputs("fewbits: not enough memory\n", stderr);
  } catch (const std::exception& error) {
    // Not fmt::print, which would throw if the log cannot be written, and so lose the status.
    std::fprintf(stderr, "fewbits: %s\n", detail::printable(error.what()).c_str());
  }
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
    std::perror("fewbits: cannot write to standard output");
    status = Exit::usage;
  }
  return static_cast<int>(status);
}

}  // namespace fewbits::cli
