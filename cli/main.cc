#include <new>

#include "commands.h"
#include "gradloom/error.h"
#include "launch.h"
#include "signals.h"
#include "terminal.h"

int main(int argc, char** argv) {
  using namespace gradloom;
  cli::fill_closed_streams();
  cli::prepare_signals();
  const cli::Witness witness;
  const auto report = [&](const char* message) {
    cli::report_failure(message, argc > 1 && argv[1] == std::string("train"));
  };
  try {
    const auto parsed = cli::parse_arguments(argc, argv);
    if (std::holds_alternative<int>(parsed)) return std::get<int>(parsed);
    return cli::run_command(std::get<cli::Arguments>(parsed));
  } catch (const UsageError& error) {
    report(error.what());
    return cli::kWrongCall;
  } catch (const Cancelled& error) {
    if (!cli::is_follower()) report(error.what());
  } catch (const std::bad_alloc&) {
    report("out of memory");
  } catch (const std::exception& error) {
    report(error.what());
  }
  return cli::kFailed;
}
