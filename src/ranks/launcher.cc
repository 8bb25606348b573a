#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>

#include "base/error.h"
#include "ranks/rank.h"

namespace gradloom {
namespace {

constexpr const char* kIndependent = "GRADLOOM_INDEPENDENT_TASKS";

// The variables in which it gives a task's number, and the number of tasks.
struct Launcher {
  const char* name;
  const char* rank;
  const char* count = nullptr;
};

// MPI can join these launchers' tasks. PMI is that of MPICH, Intel MPI and Slurm.
constexpr auto kJoined = std::to_array<Launcher>({
    {"a PMI launcher", "PMI_RANK", "PMI_SIZE"},
    {"Open MPI", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
    {"Slurm", "PMIX_RANK", "SLURM_STEP_NUM_TASKS"},
});

// SLURM_NTASKS is not among them, since a batch script has it too, and is one task.
constexpr auto kOthers = std::to_array<Launcher>({
    {"Slurm", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"},
    {"a PMI launcher", "PMI_RANK", "PMI_SIZE"},
    {"Open MPI", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
    {"MVAPICH", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"},
    {"MVAPICH's mpirun_rsh", "MPIRUN_RANK", "MPIRUN_NPROCS"},
    {"Flux", "FLUX_TASK_RANK", "FLUX_JOB_SIZE"},
    {"LSF's jsrun", "JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE"},
    {"Horovod", "HOROVOD_RANK", "HOROVOD_SIZE"},
    {"torchrun or its like", "LOCAL_RANK", "WORLD_SIZE"},
    {"a PMI launcher", "PMI_ID"},
    {"a PMIx launcher", "PMIX_RANK"},
    {"Cray ALPS", "ALPS_APP_PE"},
    {"Cray PALS", "PALS_RANKID"},
});

std::optional<int64_t> number_in(const char* variable) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): nothing sets a variable while a run starts
  const char* value = variable != nullptr ? std::getenv(variable) : nullptr;
  const std::string_view text = value != nullptr ? value : "";
  int64_t number = 0;
  const auto [rest, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && rest == text.data() + text.size() ? std::optional(number) : std::nullopt;
}

bool is_independent() { return number_in(kIndependent) == 1; }

// Slurm numbers the steps that are not srun's, such as an interactive shell, from the top of 32 bits.
bool is_in_slurm_step() {
  const int64_t step = number_in("SLURM_STEP_ID").value_or(number_in("SLURM_STEPID").value_or(-1));
  return step >= 0 && step <= INT32_MAX;
}

// What shows that there are, or may be, other tasks. Empty if nothing does.
std::string sign_of_others() {
  const auto sign = [](const char* name, const char* variable, const char* extent = "one of several tasks") {
    return strf("{} started this process as {} ({}={})", name, extent, variable, number_in(variable).value_or(0));
  };
  for (const auto& [name, rank, count] : kOthers) {
    if (number_in(count) > 1) return sign(name, count);
    if (number_in(rank) > 0) return sign(name, rank);
  }
  const bool is_counted = number_in("SLURM_STEP_NUM_TASKS").has_value();
  if (!is_counted && is_in_slurm_step() && number_in("SLURM_NTASKS") > 1) return sign("Slurm", "SLURM_NTASKS");

  const auto counts_one = [](const Launcher& launcher) { return number_in(launcher.count) == 1; };
  if (std::ranges::any_of(kOthers, counts_one) || number_in("SLURM_NTASKS") == 1) return "";
  for (const auto& [name, rank, count] : kOthers) {
    if (count == nullptr && number_in(rank)) return sign(name, rank, "the first task, and does not say of how many");
  }
  return "";
}

}  // namespace

std::optional<Process> launched_process() {
  if (is_independent()) return {};
  for (const Launcher& launcher : kJoined) {
    const std::optional<int64_t> rank = number_in(launcher.rank);
    const std::optional<int64_t> count = number_in(launcher.count);
    if (rank && count) return Process{static_cast<int>(*rank), static_cast<int>(*count)};
  }
  return {};
}

void check_is_only_task(const std::string& remedy) {
  const std::string sign = is_independent() ? "" : sign_of_others();
  if (sign.empty()) return;
  const bool can_join = launched_process().value_or(Process()).count > 1;
  throw UsageError(
      strf("{}, and each task would train alone; {}. If each is meant to train a model of its own, set {}=1", sign,
           can_join ? remedy : "start one task, or start the tasks through MPI, with mpirun or srun --mpi=pmi2",
           kIndependent));
}

}  // namespace gradloom
