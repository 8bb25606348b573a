// The questions that a run has for its user, and the answers that a trained file remembers.
#pragma once

#include <functional>
#include <utility>

#include "base/question.h"
#include "onnx/evidence/evidence.h"
#include "onnx/format/model.h"

namespace gradloom::onnx {

// In a model's metadata.
constexpr const char* kAnswersKey = "gradloom.answers";

// What is asked about, and of which tensor. A topic is a word such as "trains", and is stored in trained files.
struct Matter {
  std::string topic;
  std::string tensor;

  auto operator<=>(const Matter&) const = default;
};

class Inquiry {
 public:
  using Notify = std::function<void(const std::string&)>;

  // Starts with the answers that the model remembers. Fails if they are damaged, or of a later version.
  explicit Inquiry(const Model& model, Notify notify = {});

  // What the user's option, a remembered answer or the evidence says, in that order. An option is remembered if the
  // matter would have been open without it. The caller asks if there is no result.
  template <class T>
  std::optional<Fact<T>> settle(const Matter& matter, const Evidence<T>& evidence,
                                const std::optional<T>& option = std::nullopt) {
    std::optional<Fact<T>> found = evidence.weigh();
    const auto known = answers_.find(matter);
    if (option) {
      if (!found && known == answers_.end()) remember(matter, *option);
      return Fact<T>{Strength::kAnswer, *option, "given by an option"};
    }
    if (known == answers_.end()) return found;
    return Fact<T>{Strength::kAnswer, static_cast<T>(known->second), "answered in an earlier run"};
  }
  void remember(const Matter& matter, int64_t answer) { answers_[matter] = answer; }
  // Puts the answers in its metadata, if there are any.
  void store_answers(Model& model) const;

  void ask(Question question);
  const std::vector<Question>& questions() const { return questions_; }
  // Leaves this inquiry without any.
  std::vector<Question> take_questions() { return std::exchange(questions_, {}); }

  // Tells the user of a decision, unless it has already.
  void notify(const std::string& message);

 private:
  std::map<Matter, int64_t> answers_;
  std::vector<Question> questions_;
  Notify notify_;
  std::set<std::string> told_;
};

// "'a', 'b', 'c' and 4 more"
std::string list_names(const Names& names, size_t shown = 3);

}  // namespace gradloom::onnx
