// A tokenizer, with what the files beside it say of its special tokens, its chat template and its model.
#pragma once

#include <map>

#include "text/tokenizer/tokenizer.h"

namespace gradloom::text {

class Language {
 public:
  // `path` is a tokenizer.json or its folder.
  explicit Language(const std::string& path);

  const Tokenizer& tokenizer() const { return tokenizer_; }
  const std::string& path() const { return path_; }
  const std::string& checksum() const { return checksum_; }
  // That were read.
  const std::vector<std::string>& files() const { return files_; }

  // With the tokens that the tokenizer puts before a text, once, and none of those that it puts after.
  Encoding begin(std::string_view text) const;
  // Fails if no file names it.
  TokenId end_token() const;
  // That one, if it is known, and any others that the model's configuration ends with.
  const TokenIds& end_tokens() const { return end_tokens_; }
  // By their names in a template, such as bos_token.
  const std::map<std::string, std::string>& special_tokens() const { return special_tokens_; }
  // By name. The usual one is "default".
  const std::map<std::string, std::string>& templates() const { return templates_; }

  // For a template that writes the date: the day, from 1970. It is 0 for any other.
  int64_t today() const { return today_; }
  // A run must see the same tokens when it is resumed on another day.
  void set_today(int64_t day) { today_ = day; }

  // The most tokens that the model takes, if a file says.
  std::optional<int64_t> longest() const { return longest_; }
  // The names of a classifier's classes, if a file gives any but LABEL_0 and so on.
  const std::vector<std::string>& classes() const { return classes_; }
  // As sentence-transformers has it: "mean" or "first". Fails on any other.
  std::string pooling() const;

 private:
  // Empty if the folder has no such file.
  std::string read(const std::string& name);
  void read_settings();

  std::string path_;
  std::string checksum_;
  std::vector<std::string> files_;
  Tokenizer tokenizer_;
  TokenIds end_tokens_;
  std::map<std::string, std::string> special_tokens_;
  std::map<std::string, std::string> templates_;
  std::optional<int64_t> longest_;
  int64_t today_ = 0;
  std::vector<std::string> poolings_;
  std::vector<std::string> classes_;
};

// The tokenizer.json beside a model's file or one folder up, or "" if there is none.
std::string tokenizer_beside(const std::string& model);

}  // namespace gradloom::text
