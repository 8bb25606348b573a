// A saved step, behind its checksum: its description, and then each program's text, with a zero byte after each. What
// loads must also run.
#include <random>
#include <ranges>

#include "fuzzer.h"
#include "loom/runner.h"
#include "ops/ops.h"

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

// Another word of the same kind: an operator, an element type, or a small number.
std::string word_like(std::string_view word, std::mt19937& random) {
  if (parse_dtype(word))
    return std::string(to_string(static_cast<DType>(random() % (static_cast<int>(DType::kF64) + 1))));
  if (std::isdigit(static_cast<unsigned char>(word[0])) != 0) return std::to_string(random() % 6);
  const bool is_operator = std::ranges::count(all_ops(), word, &Op::name) > 0;
  return std::string(is_operator ? all_ops()[random() % all_ops().size()]->name : word);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's names
extern "C" size_t LLVMFuzzerMutate(char* bytes, size_t size, size_t most);

// Changed bytes seldom get past the types' rules, so most changes are of one word, in one place or wherever it stands.
extern "C" size_t LLVMFuzzerCustomMutator(char* bytes, size_t size, size_t most, unsigned seed) {
  std::mt19937 random(seed);
  const std::string_view text(bytes, size);
  std::vector<std::string_view> words;
  for (size_t begin = 0, end = 0; begin < size; begin = end + 1) {
    end = std::min(text.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_", begin), size);
    if (end > begin) words.push_back(text.substr(begin, end - begin));
  }
  if (words.empty() || random() % 8 == 0) return LLVMFuzzerMutate(bytes, size, most);
  const std::string_view chosen = words[random() % words.size()];
  const std::string other = word_like(chosen, random);
  const bool is_everywhere = random() % 2 == 0;
  std::string changed(text);
  for (const std::string_view word : std::views::reverse(words)) {
    // The number of a value is only its name.
    const bool is_name = word.data() > bytes && *(word.data() - 1) == '%';
    if (word.data() == chosen.data() || (is_everywhere && word == chosen && !is_name))
      changed.replace(word.data() - bytes, word.size(), other);
  }
  return changed.copy(bytes, most);
}
// NOLINTEND(readability-identifier-naming)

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
