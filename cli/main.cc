#include <new>

#include "commands.h"
#include "messages.h"
#include "system.h"

namespace gradloom::cli {
namespace {

// With `is_awaited`, the other ranks are told too. Where rank 0 has failed as well, the others print nothing, since
// they have most likely failed alike.
void report_failure(const std::string& message, bool is_awaited) {
  if (own_rank() == 0) say("error", message);
  bool is_told = own_rank() == 0;
  try {
    if (is_awaited && withdraw_process()) is_told = true;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): without MPI, no rank is waiting
  }
  if (!is_told) say("error on rank " + std::to_string(own_rank()), message);
}

}  // namespace
}  // namespace gradloom::cli

int main(int argc, char** argv) {
  using namespace gradloom;
  cli::fill_closed_streams();
  cli::prepare_signals();
  const cli::Watchdog watchdog;
  const auto report = [&](const char* message) {
    cli::report_failure(message, argc > 1 && argv[1] == std::string("train"));
  };
  try {
    const auto parsed = cli::parse_arguments(argc, argv);
    if (std::holds_alternative<int>(parsed)) return std::get<int>(parsed);
    return cli::execute(std::get<cli::Arguments>(parsed));
  } catch (const UsageError& error) {
    report(error.what());
    return cli::kWrongCall;
  } catch (const Cancelled& error) {
    if (cli::own_rank() == 0) report(error.what());
  } catch (const std::bad_alloc&) {
    report("out of memory");
  } catch (const std::exception& error) {
    report(error.what());
  }
  return cli::kFailed;
}
