#pragma once

#include <memory>
#include <string>
#include <vector>

#include "gradloom/error.h"

namespace gradloom {

/// Something that would change the result, and that neither the files nor the options settle.
struct Question {
  std::string text;
  /// The tensors or arrays that it is about.
  std::vector<std::string> tensors;
  /// Each is one answer, spelled as on the command line, such as "--freeze anchors".
  std::vector<std::string> options;
};

/// Stops a call before any work. The message gives every question with its answers.
class GRADLOOM_API OpenQuestions : public UsageError {
 public:
  explicit OpenQuestions(const std::vector<Question>& questions);

  const std::vector<Question>& questions() const { return *questions_; }

 private:
  std::shared_ptr<const std::vector<Question>> questions_;  // shared, so that copying cannot throw
};

}  // namespace gradloom
