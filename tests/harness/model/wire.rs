//! Writes a reply in each provider's format.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::{Value, json};

use super::reply::{Block, Ending, Reply};
use super::request::{Format, Request};

pub const REDACTED: &str = "c2VjcmV0IHRob3VnaHRz";

pub fn signature(signed: &str) -> String {
    let mut hasher = DefaultHasher::new();
    signed.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}

pub fn error(format: Format, status: u16, message: &str) -> String {
    match format {
        Format::Anthropic => {
            json!({"type": "error", "error": {"type": "error", "message": message}})
        }
        Format::OpenAi | Format::Responses => {
            json!({"error": {"message": message, "type": "error", "code": null}})
        }
        Format::Gemini => json!({"error": {"code": status, "message": message}}),
    }
    .to_string()
}

/// The reply as server-sent events.
pub fn events(request: &Request, reply: &Reply) -> String {
    let (mut events, closing) = match request.format {
        Format::Anthropic => anthropic(request, reply),
        Format::OpenAi => openai(request, reply),
        Format::Responses => super::responses::events(request, reply),
        Format::Gemini => gemini(reply),
    };
    if matches!(reply.ending, Ending::Whole | Ending::MaxTokens) {
        events.extend(closing);
    }
    let framed = events.iter().map(|event| match (event, event["type"].as_str()) {
        (Value::String(sentinel), _) => format!("data: {sentinel}\n\n"),
        (_, Some(name)) => format!("event: {name}\ndata: {event}\n\n"),
        _ if request.format == Format::Gemini => format!("data: {event}\r\n\r\n"),
        _ => format!("data: {event}\n\n"),
    });
    framed.collect()
}

/// Everything streams in two pieces, so that a client must join them.
pub fn halves(text: &str) -> [&str; 2] {
    text.split_at(text.floor_char_boundary(text.len() / 2)).into()
}

fn stop<'a>(reply: &Reply, [done, calls, max_tokens]: [&'a str; 3]) -> &'a str {
    match reply.ending {
        Ending::MaxTokens => max_tokens,
        _ if reply.blocks.iter().any(|block| matches!(block, Block::Call { .. })) => calls,
        _ => done,
    }
}

fn anthropic(request: &Request, reply: &Reply) -> (Vec<Value>, Vec<Value>) {
    let [input, output, cached] = reply.usage;
    let mut events = vec![
        json!({"type": "message_start", "message": {
            "id": format!("msg_{}", request.turn), "type": "message", "role": "assistant",
            "model": request.model, "content": [], "stop_reason": null,
            "usage": {"input_tokens": input, "output_tokens": 1, "cache_read_input_tokens": cached},
        }}),
        json!({"type": "ping"}),
    ];
    for (index, block) in reply.blocks.iter().enumerate() {
        let deltas = |kind: &str, key: &str, text: &str| {
            halves(text).map(|half| json!({"type": kind, key: half})).to_vec()
        };
        let (start, deltas) = match block {
            Block::Text(text) => {
                (json!({"type": "text", "text": ""}), deltas("text_delta", "text", text))
            }
            Block::Thinking(text) => {
                let signed = json!({"type": "signature_delta", "signature": signature(text)});
                let deltas = [deltas("thinking_delta", "thinking", text), vec![signed]].concat();
                (json!({"type": "thinking", "thinking": ""}), deltas)
            }
            Block::Redacted => (json!({"type": "redacted_thinking", "data": REDACTED}), Vec::new()),
            Block::Call { name, arguments } => {
                let id = format!("toolu_{}_{index}", request.turn);
                let start = json!({"type": "tool_use", "id": id, "name": name, "input": {}});
                (start, deltas("input_json_delta", "partial_json", arguments))
            }
        };
        events.push(json!({"type": "content_block_start", "index": index, "content_block": start}));
        for delta in deltas {
            events.push(json!({"type": "content_block_delta", "index": index, "delta": delta}));
        }
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    let delta = json!({"stop_reason": stop(reply, ["end_turn", "tool_use", "max_tokens"])});
    let end = json!({"type": "message_delta", "delta": delta, "usage": {"output_tokens": output}});
    (events, vec![end, json!({"type": "message_stop"})])
}

fn openai(request: &Request, reply: &Reply) -> (Vec<Value>, Vec<Value>) {
    let chunk = |delta: Value, finish: Option<&str>| {
        json!({"id": "chatcmpl-1", "object": "chat.completion.chunk", "model": request.model,
            "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})
    };
    let mut deltas = vec![json!({"role": "assistant", "content": ""})];
    let mut index = 0;
    for block in &reply.blocks {
        match block {
            Block::Text(text) => deltas.extend(halves(text).map(|half| json!({"content": half}))),
            Block::Thinking(text) => {
                deltas.extend(halves(text).map(|half| json!({"reasoning_content": half})));
            }
            Block::Redacted => {}
            Block::Call { name, arguments } => {
                let id = format!("call_{}_{index}", request.turn);
                deltas.push(json!({"tool_calls": [{"index": index, "id": id, "type": "function",
                    "function": {"name": name, "arguments": ""}}]}));
                deltas.extend(halves(arguments).map(
                    |half| json!({"tool_calls": [{"index": index, "function": {"arguments": half}}]}),
                ));
                index += 1;
            }
        }
    }
    let [input, output, cached] = reply.usage;
    let mut closing = vec![chunk(json!({}), Some(stop(reply, ["stop", "tool_calls", "length"])))];
    if request.body["stream_options"]["include_usage"] == true {
        closing.push(json!({"choices": [], "usage": {
            "prompt_tokens": input + cached, "completion_tokens": output,
            "total_tokens": input + cached + output,
            "prompt_tokens_details": {"cached_tokens": cached},
        }}));
    }
    closing.push("[DONE]".into());
    (deltas.into_iter().map(|delta| chunk(delta, None)).collect(), closing)
}

fn gemini(reply: &Reply) -> (Vec<Value>, Vec<Value>) {
    let chunk = |part| json!({"candidates": [{"content": {"role": "model", "parts": [part]}}]});
    let mut parts = Vec::new();
    let mut reason = stop(reply, ["STOP", "STOP", "MAX_TOKENS"]);
    let mut signed = false;
    for block in &reply.blocks {
        match block {
            Block::Text(text) => parts.extend(halves(text).map(|half| json!({"text": half}))),
            Block::Thinking(text) => parts.push(json!({"text": text, "thought": true})),
            Block::Redacted => {}
            Block::Call { name, arguments } => match serde_json::from_str::<Value>(arguments) {
                Ok(args) => {
                    let mut part = json!({"functionCall": {"name": name, "args": args}});
                    // Of several calls, only the first is signed.
                    if !std::mem::replace(&mut signed, true) {
                        part["thoughtSignature"] = signature(name).into();
                    }
                    parts.push(part);
                }
                Err(_) if reply.ending == Ending::Whole => reason = "MALFORMED_FUNCTION_CALL",
                Err(_) => {}
            },
        }
    }
    let [input, output, cached] = reply.usage;
    let mut end = chunk(json!({"text": ""}));
    end["candidates"][0]["finishReason"] = reason.into();
    end["usageMetadata"] = json!({"promptTokenCount": input + cached,
        "candidatesTokenCount": output, "cachedContentTokenCount": cached});
    (parts.into_iter().map(chunk).collect(), vec![end])
}
