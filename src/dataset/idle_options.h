#pragma once

#include "gradloom/dataset.h"

namespace gradloom {

bool is_folder(const DataSource& source);

// Fails, naming the option, if one is set for a form of data that none of the sources has. With no sources, as in a
// plan, any may be set.
void refuse_idle_options(const std::vector<DataSource>& sources, const DataOptions& options, bool has_text);

}  // namespace gradloom
