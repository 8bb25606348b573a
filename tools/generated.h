#pragma once

#include <string>
#include <vector>

namespace gradloom {

// The part of a file that lies between the comments that mark it as generated.
struct GeneratedPart {
  const char* file;
  std::string text;
};

GeneratedPart operators_page();
std::vector<GeneratedPart> option_pages();

// Of a file of the project's.
std::string contents_of(const char* file);

}  // namespace gradloom
