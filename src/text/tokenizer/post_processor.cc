#include "text/tokenizer/post_processor.h"

#include "base/error.h"

namespace gradloom::text::tokenizer {

PostProcessor::PostProcessor(const Json& description) {
  std::vector<const Json*> steps = steps_of(description, "processors");
  // ByteLevel only trims offsets.
  std::erase_if(steps, [](const Json* step) { return text_field(*step, "type") == "ByteLevel"; });
  for (const Json* step : steps) read(*step);
  check(steps.size() <= 1, "a Sequence of several post-processors that add tokens is not supported");
}

void PostProcessor::read(const Json& step) {
  const std::string& type = text_field(step, "type");
  const auto token = [&](const char* name, TokenId type_id) {
    return Slot{kNoText, type_id, whole_number(field(step, name).at(1))};
  };
  if (type == "TemplateProcessing") {
    single_ = read_template(step, "single", 1);
    pair_ = read_template(step, "pair", 2);
  } else if (type == "BertProcessing") {
    single_ = {token("cls", 0), {0, 0}, token("sep", 0)};
    pair_ = {token("cls", 0), {0, 0}, token("sep", 0), {1, 1}, token("sep", 1)};
  } else if (type == "RobertaProcessing") {
    single_ = {token("cls", 0), {0, 0}, token("sep", 0)};
    pair_ = {token("cls", 0), {0, 0}, token("sep", 0), token("sep", 0), {1, 0}, token("sep", 0)};
  } else {
    fail("the post-processor '{:.60}' is not supported", type);
  }
}

PostProcessor::Slots PostProcessor::read_template(const Json& step, const char* name, int texts) {
  constexpr size_t kMostSlots = 256;
  Slots slots;
  for (const Json& item : list_field(step, name)) {
    const bool is_text = item.contains("Sequence");
    const Json& slot = field(item, is_text ? "Sequence" : "SpecialToken");
    const std::string& label = text_field(slot, "id");
    const TokenId type_id = whole_number(field(slot, "type_id"));
    if (is_text) {
      check(label == "A" || (label == "B" && texts == 2), "the template '{}' has no text '{:.60}'", name, label);
      slots.push_back({label == "A" ? 0 : 1, type_id});
    } else {
      const Json& token = field(field(step, "special_tokens"), label.c_str());
      check(!token.is_null(), "the template's token '{:.60}' is not among its special_tokens", label);
      for (const Json& id : list_field(token, "ids")) slots.push_back({kNoText, type_id, whole_number(id)});
    }
    check(slots.size() <= kMostSlots, "the template '{}' has more than {} tokens", name, kMostSlots);
  }
  return slots;
}

Framed PostProcessor::frame(const TokenIds& first, const TokenIds* second) const {
  Framed framed;
  for (const Slot& slot : second ? pair_ : single_) {
    if (slot.text == kNoText) {
      framed.ids.push_back(slot.id);
    } else {
      const TokenIds& text = slot.text == 0 ? first : *second;
      framed.ids.insert(framed.ids.end(), text.begin(), text.end());
    }
    framed.type_ids.resize(framed.ids.size(), slot.type_id);
    framed.texts.resize(framed.ids.size(), slot.text);
  }
  return framed;
}

}  // namespace gradloom::text::tokenizer
