#include "base/arrays.h"

#include "base/shape.h"
#include "base/suggest.h"

namespace gradloom {

Arrays cloned(Arrays arrays) {
  for (auto& [name, array] : arrays) array = array.clone();
  return arrays;
}

void overwrite(Arrays tensors, const Arrays& values) {
  for (const auto& [name, value] : values) {
    if (!tensors.contains(name)) {
      std::vector<std::string> known;
      for (const auto& [other, tensor] : tensors) known.push_back(other);
      throw UsageError(strf("there is no weight '{}'{}", name, suggest(name, known)));
    }
    require(value.data() != nullptr || value.size() == 0, "the new value of '{}' has no memory", name);
    require(value.shape() == tensors[name].shape(), "the weight '{}' is {}, but its new value is {}", name,
            type_of(tensors[name]), type_of(value));
  }
  for (const auto& [name, value] : values) {
    convert_elements(value.dtype(), value.data(), tensors[name].dtype(), tensors[name].data(), value.size());
  }
}

}  // namespace gradloom
