// The extension module. gradloom/_native.pyi documents it.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "convert.h"

namespace gradloom::python {
namespace {

using namespace nb::literals;
using Path = std::filesystem::path;
using Paths = std::variant<Path, std::map<std::string, Path>>;
using Strings = std::vector<std::string>;
using Released = nb::call_guard<nb::gil_scoped_release>;

Dataset dataset_of(nb::handle data) {
  if (data.is_none()) return {};
  return nb::isinstance<Dataset>(data) ? nb::cast<Dataset>(data) : arrays_of(data);
}

std::vector<DataSource> sources_of(const Paths& paths, bool holds_tokens) {
  if (const Path* path = std::get_if<Path>(&paths)) return {{.path = *path, .holds_tokens = holds_tokens}};
  if (holds_tokens) throw UsageError("the option sequence_length is for one file of tokens");
  std::vector<DataSource> sources;
  for (const auto& [name, path] : std::get<1>(paths)) sources.push_back({path, name});
  return sources;
}

// A model that is only read: the caller's own, or one that is loaded for this call.
struct Borrowed {
  explicit Borrowed(nb::handle source)
      : loaded(nb::isinstance<Model>(source) ? std::nullopt : std::optional(own_model(source))),
        get(loaded ? *loaded : nb::cast<const Model&>(source)) {}

  std::optional<Model> loaded;
  const Model& get;
};

// Calls `work(model, data, options)` without the interpreter.
template <class Work>
auto on_data(nb::handle model, nb::handle data, const nb::dict& keywords, Use use, const Work& work) {
  const Borrowed read(model);
  const Dataset samples = dataset_of(data);
  const TrainOptions options = request_of(keywords, use).options;
  return released([&] { return work(read.get, samples, options); });
}

// Ctrl-C ends the run as it does the command's: after the step, with a checkpoint.
Model train_model(nb::handle source, nb::handle data, nb::handle validation, const decltype(Observer::on_step)& on_step,
                  const decltype(Observer::on_validation)& on_validation, const nb::kwargs& keywords) {
  Model model = own_model(source);
  const Dataset samples = dataset_of(data);
  const Dataset held_out = dataset_of(validation);
  TrainOptions options = request_of(keywords, kTrainCall).options;
  std::exception_ptr interruption;
  Observer observer = {.on_step = on_step, .on_validation = on_validation};
  observer.should_stop = [&, poll = std::exchange(options.run.is_cancelled, nullptr)] {
    try {
      return poll();
    } catch (const nb::python_error&) {
      interruption = std::current_exception();
      return true;
    }
  };
  released([&] { train(model, samples, held_out, options, observer); });
  if (interruption) std::rethrow_exception(interruption);
  return model;
}

void raise_with_questions(const std::exception_ptr& thrown, void* type) {
  try {
    std::rethrow_exception(thrown);
  } catch (const OpenQuestions& open) {
    const nb::handle kind = static_cast<PyObject*>(type);
    const nb::object raised = kind(nb::bytes(open.what()).attr("decode")("utf-8", "replace"));
    raised.attr("questions") = nb::cast(open.questions(), nb::rv_policy::copy);
    PyErr_SetObject(kind.ptr(), raised.ptr());
  }
}

void add_values(nb::module_& m) {
  const nb::exception<Error> error(m, "Error");
  const nb::exception<UsageError> usage_error(m, "UsageError", error);
  nb::class_<Question>(m, "Question")
      .def_ro("text", &Question::text)
      .def_ro("tensors", &Question::tensors)
      .def_ro("options", &Question::options);
  // The translator that is registered last is tried first.
  const nb::exception<OpenQuestions> open_questions(m, "OpenQuestions", usage_error);
  nb::register_exception_translator(raise_with_questions, open_questions.ptr());
  nb::class_<Progress>(m, "Progress")
      .def_ro("step", &Progress::step)
      .def_ro("steps", &Progress::steps)
      .def_ro("samples", &Progress::samples)
      .def_ro("loss", &Progress::loss)
      .def_ro("lr", &Progress::learning_rate)
      .def_ro("seconds", &Progress::seconds)
      .def_ro("loss_scale", &Progress::loss_scale)
      .def_ro("skipped", &Progress::skipped)
      .def("__repr__", [](const Progress& p) { return nb::str("Progress(step={}, loss={})").format(p.step, p.loss); });
  nb::class_<Metrics>(m, "Metrics")
      .def_ro("loss", &Metrics::loss)
      .def_ro("accuracy", &Metrics::accuracy)
      .def_ro("top_k_accuracy", &Metrics::top_k_accuracy)
      .def_ro("perplexity", &Metrics::perplexity)
      .def_ro("mean_iou", &Metrics::mean_iou)
      .def("__repr__",
           [](const Metrics& x) { return nb::str("Metrics(loss={}, accuracy={})").format(x.loss, x.accuracy); });
  nb::class_<Model::Port>(m, "Port")
      .def_ro("name", &Model::Port::name)
      .def_ro("shape", &Model::Port::shape)
      .def_prop_ro("dtype",
                   [](const Model::Port& port) { return port.dtype ? nb::cast(numpy_name(*port.dtype)) : nb::none(); });
}

void add_model(nb::module_& m) {
  nb::class_<Model>(m, "Model")
      .def(
          "__init__", [](Model* self, nb::handle source) { new (self) Model(own_model(source)); }, "source"_a)
      .def_prop_ro("inputs", &Model::inputs)
      .def_prop_ro("outputs", &Model::outputs)
      .def_prop_ro("metadata", &Model::metadata)
      .def("weights", [](const Model& self) { return to_numpy(self.weights()); })
      .def(
          "set_weights", [](Model& self, nb::handle weights) { self.set_weights(arrays_of(weights)); }, "weights"_a)
      .def("adapter", [](const Model& self) { return to_numpy(self.adapter()); })
      .def(
          "save", [](const Model& self, const Path& path) { self.save(path); }, "path"_a, Released())
      .def(
          "save_adapter", [](const Model& self, const Path& path) { self.save_adapter(path); }, "path"_a, Released())
      .def("to_bytes", [](const Model& self) {
        const std::vector<std::byte> bytes = released([&] { return self.to_bytes(); });
        return nb::bytes(bytes.data(), bytes.size());
      });
  nb::class_<Dataset>(m, "Dataset")
      .def(
          "__init__",
          [](Dataset* self, const Paths& paths, nb::handle source, const std::optional<std::string>& loss,
             const nb::kwargs& keywords) {
            const Borrowed model(source);
            if (loss) keywords["loss"] = *loss;
            const DataOptions options = request_of(keywords, kDatasetCall).data;
            const std::vector<DataSource> sources = sources_of(paths, options.tokens.sequence_length.has_value());
            new (self) Dataset(released([&] { return read_dataset(sources, model.get, options); }));
          },
          "path"_a, "model"_a, "loss"_a = nb::none(), "options"_a)
      .def_prop_ro("names", &Dataset::names)
      .def_prop_ro("classes", &Dataset::classes)
      .def("split", &Dataset::split, "fraction"_a, "seed"_a = 0);
}

void add_runs(nb::module_& m) {
  using Keywords = const nb::kwargs&;
  m.def("train", train_model, "model"_a, "data"_a, "validation"_a = nb::none(), "on_step"_a = nb::none(),
        "on_validation"_a = nb::none(), "options"_a);
  m.def(
      "plan",
      [](nb::handle model, nb::handle data, nb::handle validation, Keywords keywords) {
        const Dataset held_out = dataset_of(validation);
        const std::string json = on_data(model, data, keywords, kTrainCall, [&](auto& net, auto& samples, auto& o) {
          return to_json(plan(net, samples, held_out, o));
        });
        return nb::module_::import_("json").attr("loads")(json);
      },
      "model"_a, "data"_a = nb::none(), "validation"_a = nb::none(), "options"_a);
  m.def(
      "evaluate",
      [](nb::handle model, nb::handle data, Keywords keywords) {
        return on_data(model, data, keywords, kEvaluateCall,
                       [](auto& net, auto& samples, auto& o) { return evaluate(net, samples, o.objective, o.run); });
      },
      "model"_a, "data"_a, "options"_a);
  for (const auto& [name, function] : {std::pair("run", run), {"predict", predict}}) {
    m.def(
        name,
        [function](nb::handle model, nb::handle data, Keywords keywords) {
          return to_numpy(on_data(model, data, keywords, kPredictCall,
                                  [&](auto& net, auto& samples, auto& o) { return function(net, samples, o.run); }));
        },
        "model"_a, "data"_a, "options"_a);
  }
  m.def(
      "gradients",
      [](nb::handle model, nb::handle data, const Strings& wrt, Keywords keywords) {
        return to_numpy(on_data(model, data, keywords, kGradientsCall, [&](auto& net, auto& samples, auto& o) {
          if (!wrt.empty() && !(o.tuning.freeze.empty() && o.tuning.unfreeze.empty() && o.tuning.trainable.empty())) {
            throw UsageError(
                "the options freeze, unfreeze and trainable cannot be given with wrt, which chooses the tensors");
          }
          return gradients(net, samples, {o.run, o.objective, o.tuning, wrt});
        }));
      },
      "model"_a, "data"_a, "wrt"_a = Strings(), "options"_a);
}

void add_text(nb::module_& m) {
  nb::class_<Generated>(m, "Generated").def_ro("text", &Generated::text).def_ro("ids", &Generated::ids);
  m.def(
      "generate",
      [](nb::handle source, const std::string& prompt, const std::function<void(const std::string&)>& on_text,
         const nb::kwargs& keywords) {
        const Borrowed model(source);
        const GenerateOptions options = request_of(keywords, kGenerateCall).generate_options();
        return released([&] { return generate(model.get, prompt, options, on_text); });
      },
      "model"_a, "prompt"_a, "on_text"_a = nb::none(), "options"_a);
  m.def(
      "tokenize",
      [](const Path& tokenizer, const Path& data, const Path& out, const nb::kwargs& keywords) {
        DataOptions options = request_of(keywords, kDatasetCall).data;
        options.text.tokenizer = tokenizer;
        released([&] { write_tokens(out, data, options); });
      },
      "tokenizer"_a, "data"_a, "out"_a, "options"_a);
}

void add_trainer(nb::module_& m) {
  nb::class_<Trainer>(m, "Trainer")
      .def(
          "__init__",
          [](Trainer* self, nb::handle source, const nb::kwargs& keywords) {
            Model model = own_model(source);
            const TrainOptions options = request_of(keywords, kTrainerCall).options;
            released([&] { new (self) Trainer(std::move(model), options); });
          },
          "model"_a, "options"_a)
      .def_prop_ro("steps", &Trainer::steps)
      .def_prop_ro("names", &Trainer::names)
      .def("_step",
           [](Trainer& self, nb::handle batch) {
             const Arrays arrays = arrays_of(batch);
             return released([&] { return self.step(arrays); });
           })
      .def("_evaluate",
           [](Trainer& self, nb::handle data) {
             const Dataset samples = dataset_of(data);
             return released([&] { return self.evaluate(samples); });
           })
      .def("_predict",
           [](Trainer& self, nb::handle data) {
             const Dataset samples = dataset_of(data);
             return to_numpy(released([&] { return self.predict(samples); }));
           })
      .def("weights", [](const Trainer& self) { return to_numpy(self.weights()); })
      .def(
          "set_weights", [](Trainer& self, nb::handle weights) { self.set_weights(arrays_of(weights)); }, "weights"_a)
      .def(
          "save_checkpoint", [](const Trainer& self, const Path& path) { self.save_checkpoint(path); }, "path"_a,
          Released())
      .def(
          "load_checkpoint", [](Trainer& self, const Path& path) { self.load_checkpoint(path); }, "path"_a, Released())
      .def("model", &Trainer::model, Released())
      .def("save", [](const Trainer& self, const Path& path) { self.save(path); }, "path"_a, Released());
}

}  // namespace

Model own_model(nb::handle source) {
  if (nb::isinstance<Model>(source)) return nb::cast<const Model&>(source).clone();
  if (nb::bytes bytes; nb::try_cast(source, bytes, false))
    return Model(std::span(static_cast<const std::byte*>(bytes.data()), bytes.size()));
  Path path;
  if (!nb::try_cast(source, path))
    throw nb::type_error("expected a gradloom.Model, a path, or the bytes of an ONNX file");
  return released([&] { return Model(path); });
}

}  // namespace gradloom::python

NB_MODULE(_native, m) {
  using namespace gradloom::python;
  m.attr("__version__") = gradloom::version();
  add_values(m);
  add_options(m);
  add_model(m);
  add_runs(m);
  add_text(m);
  add_trainer(m);
  add_executor(m);
}
