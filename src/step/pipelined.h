#pragma once

#include "program/program.h"
#include "runtime/pipeline.h"

namespace gradloom {

// Runs a batch's parts through this rank's stage of a pipeline. The arena holds the room that one firing works in, then
// the slots of the saved activations, then those of the links.
class Pipelined {
 public:
  // Gives a part's arrays, and tells the state which part is in hand.
  using Select = std::function<const Batch&(int64_t part)>;

  Pipelined(Workspace& workspace, Program& program) : workspace_(workspace), program_(program) {}

  // Compiles the parts and orders their work, unless that is done.
  const std::vector<std::shared_ptr<Executable>>& prepare(int64_t parts, const Select& select);
  // Of the parts that were prepared last. `update` follows them.
  void run(const Select& select, const std::function<void()>& update);

 private:
  struct Slots {
    int64_t offset = 0;
    int64_t bytes = 0;  // of each
    int64_t depth = 1;
  };

  void lay_out();
  std::byte* slot(const Slots& slots, int64_t part) const;
  int64_t bytes_on(size_t link, int64_t part) const;

  Workspace& workspace_;
  Program& program_;
  std::vector<std::shared_ptr<Executable>> parts_;
  std::vector<Pipeline::Link> links_;
  std::optional<Pipeline> pipeline_;
  Slots saved_;
  std::vector<Slots> link_slots_;
};

}  // namespace gradloom
