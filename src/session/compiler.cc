#include "session/compiler.h"

#include <cstdlib>
#include <filesystem>

#include "base/atomic_file.h"
#include "ir/text.h"
#include "ir/verify.h"

namespace gradloom {

Compiler::Compiler(const Backend& backend, const RunOptions& options)
    : backend_(backend), disabled_(options.disabled_passes), dump_folder_(options.dump_folder) {
  for (const std::string& name : disabled_) {
    if (find_pass(name).name == "legalize")
      throw UsageError("the pass 'legalize' cannot be disabled: the back end needs it");
  }
  std::error_code error;
  if (!dump_folder_.empty()) std::filesystem::create_directories(dump_folder_, error);
  check(!error, "cannot make the folder {}: {}", dump_folder_, error.message());
}

Graph Compiler::prepare_forward(Graph graph) {
  inspect("import", graph);
  apply({"dead-code", "simplify", "fold-constants", "cse", "simplify", "recognize", "simplify", "layout", "simplify",
         "cse"},
        graph);
  return graph;
}

Graph Compiler::portable(Graph graph) {
  apply({"widen", "inline", "dead-code", "simplify", "fold-constants", "cse"}, graph);
  return graph;
}

Graph Compiler::lower(Graph graph) {
  inspect("step", graph);
  const bool has_gradients =
      std::ranges::any_of(graph.nodes, [](const Node& node) { return node.origin.role == Role::kBackward; });
  if (has_gradients) apply({"widen"}, graph);
  apply({"inline", "hoist", "dead-code", "join-pads", "simplify", "fold-constants", "cse"}, graph);
  // Nothing is merged after this: decompositions repeat cheap work on purpose, so that it need not be stored.
  const KeepsComposite keeps = [&](const Graph& owner, const Node& node) { return backend_.keeps(owner, node); };
  apply({"legalize", [&](const Graph& old) { return legalize(old, keeps); }}, graph);
  apply({"fuse-bias", "fuse"}, graph);
  return graph;
}

void Compiler::apply(const Pass& pass, Graph& graph) {
  if (std::ranges::find(disabled_, pass.name) != disabled_.end()) return;
  graph = run_pass(pass, graph);
  inspect(pass.name, graph);
}

void Compiler::apply(std::initializer_list<std::string_view> names, Graph& graph) {
  for (const std::string_view name : names) apply(find_pass(name), graph);
}

void Compiler::inspect(std::string_view stage, const Graph& graph) {
  if (!dump_folder_.empty()) {
    AtomicFile file(strf("{}/{:03}-{}.ir", dump_folder_, dumps_++, stage));
    file.write(to_text(graph));
    file.commit();
  }
  static const bool verifies = std::getenv("GRADLOOM_VERIFY") != nullptr;
  if (verifies) with_context(strf("after '{}'", stage), [&] { verify(graph); });
}

}  // namespace gradloom
