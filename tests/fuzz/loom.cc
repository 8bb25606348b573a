// A saved step, behind its checksum: its description, and then each program's text, with a zero byte after each. What
// loads must also run.
#include "fuzzer.h"
#include "loom/runner.h"

using namespace gradloom;

namespace {

data::OpenSafetensors step_in(std::string_view bytes) {
  data::OpenSafetensors file = {.metadata = {{loom::kDescriptionKey, std::string(bytes.substr(0, bytes.find('\0')))}}};
  while (bytes.find('\0') != std::string_view::npos) {
    bytes.remove_prefix(bytes.find('\0') + 1);
    const std::string_view text = bytes.substr(0, bytes.find('\0'));
    file.arrays.emplace(strf("{}{}", loom::kProgramPrefix, file.arrays.size()),
                        Tensor::of({std::ssize(text)}, std::vector<std::uint8_t>(text.begin(), text.end())));
  }
  return file;
}

void run_on_zeros(const loom::Entry& entry, const std::function<void(loom::ArrayViews)>& run) {
  std::deque<Tensor> arrays;
  std::vector<loom::ArrayView> views;
  for (const loom::Port& port : entry.routines.empty() ? std::vector<loom::Port>() : entry.ports) {
    Tensor& array = arrays.emplace_back(
        zeros({port.type.dtype, port.has_samples() ? shape_for(port, entry.routines[0].samples) : port.type.shape}));
    views.push_back({entry.ports[views.size()].name, array.dtype(), array.shape(), array.data()});
  }
  fuzz::may_refuse([&] { run(views); });
}

}  // namespace

int LLVMFuzzerTestOneInput(const char* bytes, size_t size) {
  const std::string_view input(bytes, size);
  fuzz::may_refuse([&] {
    loom::Runner runner(step_in(input), 1);
    // A loop may be valid and still take for ever.
    if (input.find("while") != std::string_view::npos || input.find("length=") != std::string_view::npos) return;
    const loom::Description& description = runner.description();
    run_on_zeros(description.training, [&](loom::ArrayViews batch) { runner.step(batch); });
    run_on_zeros(description.evaluation, [&](loom::ArrayViews batch) { runner.evaluate(batch); });
    run_on_zeros(description.prediction, [&](loom::ArrayViews batch) { runner.predict(batch, {}); });
  });
  return 0;
}
