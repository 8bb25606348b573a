// From keyword arguments to the library's options, which are set as text, by name.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "convert.h"

namespace gradloom::python {
namespace {

using Strings = std::vector<std::string>;

void log_note(const std::string& note) {
  const nb::gil_scoped_acquire acquire;
  nb::module_::import_("logging")
      .attr("getLogger")("gradloom")
      .attr("warning")("%s", nb::bytes(note.data(), note.size()).attr("decode")("utf-8", "replace"));
}

bool check_signals() {
  const nb::gil_scoped_acquire acquire;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
  return false;
}

}  // namespace

Request request_of(const nb::dict& keywords, Use use) {
  Request request(use);
  // These hold objects, and not text.
  nb::dict rest = copied_dict(keywords);
  const auto take = [&](const char* name, bool applies) {
    return applies ? rest.attr("pop")(name, nb::none()) : nb::none();
  };
  if (const nb::object model = take("loss_model", find_option("loss-model", use) != nullptr); !model.is_none()) {
    request.options.objective.loss_model = std::make_shared<Model>(own_model(model));
  }
  if (const nb::object adapter =
          take("adapter", nb::hasattr(rest.attr("get")("adapter"), "keys") && find_option("adapter", use) != nullptr);
      !adapter.is_none()) {
    for (const auto& [name, factor] : arrays_of(adapter)) request.options.tuning.lora.adapter[name] = factor.clone();
  }
  if (const nb::object like = take("like", use == kDatasetCall); !like.is_none()) {
    if (!nb::isinstance<Dataset>(like)) throw nb::type_error("the option like must be a gradloom.Dataset");
    request.data.like = nb::cast<Dataset>(like);
  }
  const nb::object spell = nb::module_::import_("gradloom._keywords").attr("spell");
  for (const nb::handle setting : spell(rest, static_cast<std::uint32_t>(use))) {
    request.set(nb::cast<std::string>(setting[0]), nb::cast<Strings>(setting[1]));
  }
  request.finish();
  request.read_files();
  if (request.data.like && request.data.new_classes) {
    throw UsageError("new_classes cannot be given with like, whose classes hold");
  }
  request.data.notify = request.options.run.notify = log_note;
  request.options.run.is_cancelled = check_signals;
  return request;
}

void add_options(nb::module_& m) {
  nb::class_<Option>(m, "_Option")
      .def_ro("name", &Option::name)
      .def_ro("is_list", &Option::is_list)
      .def_ro("repeats", &Option::repeats)
      .def_ro("may_lack_value", &Option::may_lack_value)
      .def_prop_ro("is_flag", [](const Option& option) { return option.type == Option::Type::kFlag; })
      .def_prop_ro("is_text", [](const Option& option) { return option.type == Option::Type::kText; });
  m.def("_find_option", find_option, nb::rv_policy::reference);
  m.def("_suggest_option",
        [](const std::string& name, std::uint32_t use) { return suggest_option(name, static_cast<Use>(use), ""); });
  m.attr("_CALLS") = ~(static_cast<std::uint32_t>(kTrainCall) - 1);
  m.attr("_DATASET") = static_cast<std::uint32_t>(kDatasetCall);
  m.attr("_LOSS_ITEM") = static_cast<std::uint32_t>(kLossItem);
  m.attr("_GROUP_ITEM") = static_cast<std::uint32_t>(kGroupItem);
}

}  // namespace gradloom::python
