// Collects the programs that a workspace is asked to run, as the contents of a saved step.
#pragma once

#include "loom/description.h"
#include "network/network.h"

namespace gradloom {

class StepWriter final : public Recorder {
 public:
  explicit StepWriter(Workspace& workspace) : workspace_(workspace) { workspace.recorder = this; }

  // What `work` asks for, on a batch of so many samples with these arrays.
  loom::Routine record(const std::vector<loom::Port>& ports, int64_t samples, const std::function<void()>& work);
  // Adds the programs, and the state as it stands.
  data::Safetensors finish(const Network& network, loom::Description description) &&;

  void note_change(const StateKey& key) override { changed_.insert(key); }
  void note_run(const Executable& executable, const Batch& batch) override;

 private:
  Graph with_named_inputs(const Executable& executable);
  std::string add_constant(const Tensor& value);

  Workspace& workspace_;
  const std::vector<loom::Port>* ports_ = nullptr;
  loom::Routine routine_;
  std::set<StateKey> changed_;
  std::map<std::string, int64_t> numbers_;  // of the programs, by their text
  std::vector<loom::Updates> programs_;
  std::multimap<std::string, std::string> constants_;  // their names, by checksum
  Arrays arrays_;
};

}  // namespace gradloom
