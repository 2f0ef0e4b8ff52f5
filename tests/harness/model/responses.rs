//! OpenAI's Responses format, both ways.

use serde_json::{Value, json};

use super::reply::{Block, Ending, Reply};
use super::request::{Request, items, labelled, string, text};
use super::wire::{halves, signature};

impl Request {
    pub(super) fn responses(&mut self, body: &Value) {
        self.system = text(&body["instructions"]);
        let functions = items(&body["tools"]).iter().filter(|tool| tool["type"] == "function");
        functions.for_each(|tool| self.tool(tool, "parameters"));
        // A reply is a run of items.
        let mut in_reply = false;
        for item in items(&body["input"]) {
            let (kind, content) = (string(&item["type"]), &item["content"]);
            let from_model =
                item["role"] == "assistant" || matches!(kind, "reasoning" | "function_call");
            if from_model && !in_reply {
                self.model_speaks();
            }
            in_reply = from_model;
            match (kind, string(&item["role"])) {
                ("reasoning", _) => self.require(
                    item["encrypted_content"] == signature(&text(&item["summary"])),
                    "the encrypted content could not be verified",
                ),
                ("function_call", _) => {
                    let arguments = serde_json::from_str(string(&item["arguments"]));
                    self.call(&item["call_id"], &arguments.unwrap_or_default());
                }
                ("function_call_output", _) => {
                    self.result(&item["call_id"], labelled(&text(&item["output"])));
                }
                (_, "system" | "developer") => self.system += &text(content),
                (_, "user") => {
                    if !text(content).is_empty() {
                        self.user_says(&text(content));
                    }
                    for url in items(content).iter().filter_map(|part| part["image_url"].as_str()) {
                        self.image(url.split([':', ';']).nth(1).unwrap_or_default());
                    }
                }
                (_, role) => self.require(role == "assistant", "an item is of an unknown type"),
            }
        }
    }
}

/// The events of a reply, and those that close it.
pub fn events(request: &Request, reply: &Reply) -> (Vec<Value>, Vec<Value>) {
    let response = |status| json!({"id": "resp_1", "model": request.model, "status": status});
    let mut events = vec![json!({"type": "response.created", "response": response("in_progress")})];
    for (index, block) in reply.blocks.iter().enumerate() {
        let event =
            |kind, key: &str, value| json!({"type": kind, "output_index": index, key: value});
        let mut deltas = Vec::new();
        let mut item = match block {
            Block::Text(text) => {
                deltas.extend(halves(text));
                let content = json!([{"type": "output_text", "text": text}]);
                json!({"type": "message", "role": "assistant", "content": content})
            }
            Block::Thinking(text) => {
                json!({"type": "reasoning", "encrypted_content": signature(text),
                "summary": [{"type": "summary_text", "text": text}]})
            }
            Block::Redacted => continue,
            Block::Call { name, arguments } => json!({"type": "function_call", "name": name,
                "call_id": format!("call_{}_{index}", request.turn), "arguments": arguments}),
        };
        item["id"] = format!("item_{}_{index}", request.turn).into();
        let mut start = item.clone();
        if !deltas.is_empty() {
            start["content"] = json!([]);
        }
        events.push(event("response.output_item.added", "item", start));
        for delta in deltas {
            events.push(event("response.output_text.delta", "delta", delta.into()));
        }
        events.push(event("response.output_item.done", "item", item));
    }
    let [input, output, cached] = reply.usage;
    let status = if reply.ending == Ending::MaxTokens { "incomplete" } else { "completed" };
    let mut end = response(status);
    end["usage"] = json!({"input_tokens": input + cached, "output_tokens": output,
        "total_tokens": input + cached + output, "input_tokens_details": {"cached_tokens": cached}});
    (events, vec![json!({"type": format!("response.{status}"), "response": end})])
}
