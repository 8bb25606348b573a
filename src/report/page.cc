// A plan as one page of HTML. Whatever comes from the user's files goes through `escaped`.
#include <fmt/format.h>

#include <span>

#include "gradloom/gradloom.h"
#include "report/html.h"
#include "report/style.h"
#include "report/summary.h"

namespace gradloom::report {
namespace {

constexpr size_t kRowsShown = 12;

std::string section(std::string_view title, std::string_view remark, std::string_view body) {
  return fmt::format("<section><h2>{}</h2><p>{}</p>\n{}</section>\n", title, remark, body);
}

std::string name_cell(const std::string& name) { return fmt::format(R"(<td class="name">{}</td>)", escaped(name)); }
std::string number_cell(std::string_view number) { return fmt::format(R"(<td class="number">{}</td>)", number); }

// `start` and `length` are shares of the whole.
std::string bar_cell(std::string_view color, double start, double length) {
  if (!(length > 0)) return "<td></td>";
  return fmt::format(
      R"(<td><div class="track"><div class="{}" style="margin-left:{:.1f}%;width:{:.1f}%"></div></div></td>)", color,
      100 * start, 100 * length);
}

// A heading that starts with '>' is that of a column of numbers.
template <class Items, class Row>
std::string html_table(std::initializer_list<std::string_view> headings, const Items& items, const Row& row) {
  std::string html = "<table><thead><tr>";
  for (const std::string_view heading : headings) {
    html += heading.starts_with('>') ? fmt::format(R"(<th class="number">{}</th>)", heading.substr(1))
                                     : fmt::format("<th>{}</th>", heading);
  }
  html += "</tr></thead><tbody>\n";
  for (const auto& item : items) html += fmt::format("<tr>{}</tr>\n", row(item));
  return html + "</tbody></table>";
}

std::string folded(std::string_view summary, std::string_view body) {
  return fmt::format("<details><summary>{}</summary>{}</details>", summary, body);
}

std::string with_commas(std::int64_t number) { return fmt::format("{}", fmt::group_digits(number)); }

std::string cards(const TrainingPlan& plan, const PlanSummary& summary) {
  const auto card = [](std::string_view figure, std::string_view label) {
    return fmt::format("<div><b>{}</b>{}</div>", figure, label);
  };
  return fmt::format("<div class=\"cards\">{}{}{}{}</div>\n", card(size_text(plan.memory.total), "of memory"),
                     card(size_text(summary.all.saved_bytes), "saved for the backward pass"),
                     card(flops_text(plan.flops), fmt::format("for a batch of {}", plan.batch_size)),
                     card(with_commas(summary.trained_numbers), "numbers train"));
}

std::string overview(const TrainingPlan& plan, const PlanSummary& summary) {
  const TrainingPlan::Memory& memory = plan.memory;
  std::string stack;
  std::string legend;
  for (const auto& [name, bytes] :
       {std::pair("weights", memory.weights), {"optimizer", memory.optimizer}, {"arena", memory.arena}}) {
    stack += fmt::format(R"(<div class="{}" style="flex:{}"></div>)", name, bytes);
    legend += fmt::format(R"(<li class="{0}">{0} <b>{1}</b></li>)", name, size_text(bytes));
  }
  std::string list;
  for (const auto& [label, sentence] : facts(plan, summary)) {
    list += fmt::format("<dt>{}</dt><dd>{}</dd>", label, escaped(sentence));
  }
  return section(
      "The step", "Weights and the optimizer's state last for the whole run. The arena holds all the rest.",
      fmt::format(R"(<div class="stack">{}</div><ul class="legend">{}</ul><dl>{}</dl>)", stack, legend, list));
}

std::string ranks(const TrainingPlan& plan) {
  if (!plan.forecast) return "";
  const auto row = [](const RankGroup& group) {
    std::string html;
    for (const std::string& cell : cells_of(group)) html += html.empty() ? name_cell(cell) : number_cell(cell);
    return html;
  };
  std::string list =
      section("Ranks", "The figures elsewhere on this page are those of the largest.",
              html_table({"Ranks", ">Stage", ">Weights", ">Optimizer", ">Arena", ">Total", ">Sent in a step"},
                         group_ranks(*plan.forecast), row));
  if (plan.forecast->timeline.empty()) return list;
  return section("Timeline", "One step, simulated for CPUs like this one. The numbers are micro-batches.",
                 timeline_chart(*plan.forecast)) +
         list;
}

std::string buffers(const TrainingPlan& plan) {
  const auto kernels = static_cast<double>(plan.kernels.size());
  const auto row = [&](const TrainingPlan::Buffer& buffer) {
    const TrainingPlan::Kernel& maker = plan.kernels[buffer.first];
    const std::string role = buffer.is_saved ? "saved" : maker.role;
    return fmt::format(R"({0}<td>{1}</td><td class="role {2}">{2}</td>{3}{4})", name_cell(owner(maker)),
                       type_text(buffer), role, number_cell(size_text(buffer.bytes)),
                       bar_cell(role, static_cast<double>(buffer.first) / kernels,
                                static_cast<double>(buffer.last + 1 - buffer.first) / kernels));
  };
  return section(
      "Largest buffers",
      fmt::format("Of {} in the arena. Scratch is listed once.", with_commas(std::ssize(plan.buffers))),
      html_table({"Made by", "Type", "Role", ">Size", "Life in the step"}, largest_buffers(plan, kRowsShown), row));
}

std::string layers(const TrainingPlan& plan, const PlanSummary& summary) {
  const std::vector<Layer> first = heaviest(summary.layers, kRowsShown);
  const auto row = [&](const Layer& layer) {
    return fmt::format(
        "{}<td>{}</td>{}{}{}{}", name_cell(layer.name), layer.op, number_cell(with_commas(layer.kernels)),
        number_cell(layer.saved_bytes > 0 ? size_text(layer.saved_bytes) : ""),
        number_cell(layer.flops > 0 ? flops_text(layer.flops) : ""), bar_cell("work", 0, layer.flops / first[0].flops));
  };
  const auto listed = [&](const std::vector<Layer>& some) {
    return html_table({"Layer", "Main kernel", ">Kernels", ">Saved", ">Work", ""}, some, row);
  };
  const bool is_short = first.size() == summary.layers.size();
  const std::string all = fmt::format("All {} layers, in order", with_commas(std::ssize(summary.layers)));
  return section(is_short ? "Layers" : "Heaviest layers",
                 fmt::format("The work in products, convolutions and attention, forward and backward, for one {}.",
                             plan.micro_batches > 1 ? "micro-batch" : "batch"),
                 is_short ? listed(summary.layers) : listed(first) + folded(all, listed(summary.layers)));
}

std::string parameters(const TrainingPlan& plan, const PlanSummary& summary) {
  const auto row = [](const TrainingPlan::Parameter& parameter) {
    return fmt::format(
        "{}<td>{}</td>{}{}{}", name_cell(parameter.name), to_string(parameter.shape),
        number_cell(with_commas(element_count(parameter.shape))),
        parameter.trainable ? "<td>yes</td>" : R"(<td class="frozen">no</td>)",
        name_cell(parameter.reason + (parameter.reason.empty() || place_text(parameter).empty() ? "" : "; ") +
                  place_text(parameter)));
  };
  const auto listed = [&](std::span<const TrainingPlan::Parameter> some) {
    return html_table({"Name", "Shape", ">Numbers", "Trains", "Reason"}, some, row);
  };
  const std::span all = plan.parameters;
  const size_t shown = std::min(all.size(), 2 * kRowsShown);
  const std::string rest = fmt::format("{} more", with_commas(std::ssize(all.subspan(shown))));
  return section(
      "Parameters",
      fmt::format("{} of {} numbers train.", with_commas(summary.trained_numbers), with_commas(summary.numbers)),
      listed(all.first(shown)) + (shown < all.size() ? folded(rest, listed(all.subspan(shown))) : ""));
}

std::string blockers(const TrainingPlan& plan) {
  std::string items;
  for (const std::string& blocker : plan.blockers) items += fmt::format("<li>{}</li>\n", escaped(blocker));
  return fmt::format("<section class=\"blocked\"><h2>Training is blocked</h2><ul>{}</ul></section>\n", items);
}

std::string step(const TrainingPlan& plan, const PlanSummary& summary) {
  const std::string remark =
      fmt::format("The arena's contents, by the role of the kernel that made them. They are packed into {}.",
                  size_text(plan.memory.arena));
  return cards(plan, summary) + overview(plan, summary) + ranks(plan) +
         section(plan.micro_batches > 1 ? "Memory over one micro-batch" : "Memory over the step", remark,
                 memory_chart(plan)) +
         buffers(plan) + layers(plan, summary);
}

}  // namespace
}  // namespace gradloom::report

namespace gradloom {

using namespace report;

std::string to_html(const TrainingPlan& plan, const std::string& title) {
  const PlanSummary summary(plan);
  return fmt::format(R"(<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{0}: training plan</title><style>{1}</style></head>
<body><h1><small>Training plan, by gradloom {2}</small>{0}</h1>
{3}{4}</body></html>
)",
                     escaped(title), kPlanStyle, version(),
                     plan.blockers.empty() ? step(plan, summary) : blockers(plan), parameters(plan, summary));
}

}  // namespace gradloom
