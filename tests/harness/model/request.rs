//! Reads a request in any provider's format, and finds what the real API would refuse in it.

use std::collections::BTreeMap;

use serde_json::Value;

use super::wire::{REDACTED, signature};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Anthropic,
    OpenAi,
    Responses,
    Gemini,
}

impl Format {
    pub const ALL: [Self; 4] = [Self::Anthropic, Self::OpenAi, Self::Responses, Self::Gemini];

    /// A model id that speaks this format.
    pub fn model(self) -> &'static str {
        match self {
            Self::Anthropic => "anthropic:claude-sonnet-5",
            Self::OpenAi => "openai:gpt-5",
            Self::Responses => "openai-responses:gpt-5",
            Self::Gemini => "gemini:gemini-3.5-flash",
        }
    }

    pub(super) fn at(path: &str) -> Option<Self> {
        match path.split('?').next()? {
            "/v1/messages" => Some(Self::Anthropic),
            "/v1/chat/completions" => Some(Self::OpenAi),
            "/v1/responses" => Some(Self::Responses),
            _ => path.ends_with(":streamGenerateContent?alt=sse").then_some(Self::Gemini),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Request {
    pub format: Format,
    pub model: String,
    pub system: String,
    /// The text of the first user message.
    pub prompt: String,
    /// The user's text since the model last spoke.
    pub said: String,
    /// How many replies the conversation already holds.
    pub turn: usize,
    pub tools: Vec<String>,
    /// The results of the model's last calls, in order.
    pub results: Vec<ToolResult>,
    /// The media types of the images sent since the model last spoke.
    pub images: Vec<String>,
    /// By lower-case name.
    pub headers: BTreeMap<String, String>,
    pub body: Value,
    /// Why the real API would have refused it.
    pub fault: Option<String>,
    /// Calls that await a result, by id, or for Gemini by name.
    open: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ToolResult {
    pub text: String,
    pub is_error: bool,
}

pub(super) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub(super) fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Content that is either a string or a list of blocks.
pub(super) fn text(content: &Value) -> String {
    let blocks = items(content).iter().filter_map(|block| block["text"].as_str());
    content.as_str().into_iter().chain(blocks).collect::<Vec<_>>().join("\n\n")
}

impl Request {
    pub(super) fn read(
        format: Format,
        path: &str,
        headers: BTreeMap<String, String>,
        body: Value,
    ) -> Self {
        let in_path = path.rsplit(['/', ':']).nth(1).unwrap_or_default();
        let mut request = Self {
            format,
            model: body["model"].as_str().unwrap_or(in_path).into(),
            system: String::new(),
            prompt: String::new(),
            said: String::new(),
            turn: 0,
            tools: Vec::new(),
            results: Vec::new(),
            images: Vec::new(),
            headers,
            body: Value::Null,
            fault: None,
            open: Vec::new(),
        };
        match format {
            Format::Anthropic => request.anthropic(&body),
            Format::OpenAi => request.openai(&body),
            Format::Responses => request.responses(&body),
            Format::Gemini => request.gemini(&body),
        }
        request.require(request.open.is_empty(), "a call has no result");
        let ends_with_user = request.said.len() + request.results.len() + request.images.len() > 0;
        request.require(ends_with_user, "the conversation must end with a user message");
        Self { body, ..request }
    }

    fn anthropic(&mut self, body: &Value) {
        self.require(self.headers.contains_key("anthropic-version"), "no anthropic-version");
        self.require(body["max_tokens"].is_u64(), "no max_tokens");
        self.system = text(&body["system"]);
        items(&body["tools"]).iter().for_each(|tool| self.tool(tool, "input_schema"));
        let messages = items(&body["messages"]);
        let blocks = messages.iter().flat_map(|message| items(&message["content"]));
        let all = blocks.chain(items(&body["system"])).chain(items(&body["tools"]));
        let marks = all.filter(|block| block.get("cache_control").is_some()).count();
        self.require(marks <= 4, "more than 4 blocks have cache_control");
        for message in messages {
            let (content, from_model) = (&message["content"], message["role"] == "assistant");
            self.require(content.is_string() || !items(content).is_empty(), "a message is empty");
            if from_model {
                self.model_speaks();
            } else if let Some(text) = content.as_str() {
                self.user_says(text);
            }
            for block in items(content) {
                match string(&block["type"]) {
                    "text" => {
                        self.require(!string(&block["text"]).trim().is_empty(), "text is blank");
                        if !from_model {
                            self.user_says(string(&block["text"]));
                        }
                    }
                    "image" => self.image(string(&block["source"]["media_type"])),
                    "thinking" => self.require(
                        block["signature"] == signature(string(&block["thinking"])),
                        "a thinking block has an invalid signature",
                    ),
                    "redacted_thinking" => self.require(block["data"] == REDACTED, "invalid data"),
                    "tool_use" => self.call(&block["id"], &block["input"]),
                    "tool_result" => {
                        let (text, is_error) = (text(&block["content"]), block["is_error"] == true);
                        self.require(!is_error || !text.is_empty(), "an error result is empty");
                        self.result(&block["tool_use_id"], ToolResult { text, is_error });
                    }
                    _ => self.require(false, "a block is of an unknown type"),
                }
            }
        }
    }

    fn openai(&mut self, body: &Value) {
        self.require(body["tools"].as_array().is_none_or(|tools| !tools.is_empty()), "empty tools");
        items(&body["tools"]).iter().for_each(|tool| self.tool(&tool["function"], "parameters"));
        for message in items(&body["messages"]) {
            let content = &message["content"];
            match string(&message["role"]) {
                "system" | "developer" => self.system += &text(content),
                "assistant" => {
                    self.model_speaks();
                    for call in items(&message["tool_calls"]) {
                        let arguments = string(&call["function"]["arguments"]);
                        self.call(
                            &call["id"],
                            &serde_json::from_str(arguments).unwrap_or_default(),
                        );
                    }
                }
                "tool" => self.result(&message["tool_call_id"], labelled(&text(content))),
                _ => {
                    self.user_says(&text(content));
                    for url in items(content).iter().filter_map(|b| b["image_url"]["url"].as_str())
                    {
                        self.image(url.split([':', ';']).nth(1).unwrap_or_default());
                    }
                }
            }
        }
    }

    fn gemini(&mut self, body: &Value) {
        self.system = text(&body["systemInstruction"]["parts"]);
        let tools = items(&body["tools"][0]["functionDeclarations"]);
        tools.iter().for_each(|tool| self.tool(tool, "parametersJsonSchema"));
        for content in items(&body["contents"]) {
            let from_model = content["role"] == "model";
            self.require(!items(&content["parts"]).is_empty(), "parts must not be empty");
            if from_model {
                self.model_speaks();
            }
            for part in items(&content["parts"]) {
                if let Some(call) = part.get("functionCall") {
                    let known =
                        [&signature(string(&call["name"])), "skip_thought_signature_validator"];
                    let signed = known.contains(&string(&part["thoughtSignature"]));
                    self.require(signed || !self.open.is_empty(), "a call lacks its signature");
                    self.call(&call["name"], &call["args"]);
                } else if let Some(result) = part.get("functionResponse") {
                    self.result(&result["name"], labelled(string(&result["response"]["content"])));
                } else if let Some(image) = part.get("inline_data") {
                    self.image(string(&image["mime_type"]));
                } else if !from_model {
                    self.user_says(string(&part["text"]));
                }
            }
        }
    }

    pub(super) fn require(&mut self, holds: bool, otherwise: &str) {
        if !holds {
            self.fault.get_or_insert_with(|| otherwise.into());
        }
    }

    pub(super) fn tool(&mut self, tool: &Value, schema: &str) {
        let name = string(&tool["name"]).to_owned();
        let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-'));
        self.require(plain && (1..=64).contains(&name.len()), "a tool's name is invalid");
        self.require(!self.tools.contains(&name), "tool names must be unique");
        self.require(tool[schema]["type"] == "object", "a tool's schema is not of type object");
        self.tools.push(name);
    }

    pub(super) fn model_speaks(&mut self) {
        self.require(self.open.is_empty(), "a call has no result");
        self.turn += 1;
        (self.said, self.results, self.images) = Default::default();
    }

    pub(super) fn user_says(&mut self, text: &str) {
        self.require(self.open.is_empty(), "results must directly follow their calls");
        if !self.said.is_empty() {
            self.said += "\n\n";
        }
        self.said += text;
        if self.turn == 0 {
            self.prompt.clone_from(&self.said);
        }
    }

    pub(super) fn image(&mut self, media_type: &str) {
        self.require(self.open.is_empty(), "results must directly follow their calls");
        self.images.push(media_type.into());
    }

    pub(super) fn call(&mut self, id: &Value, arguments: &Value) {
        self.require(arguments.is_object(), "a call's arguments are not an object");
        self.open.push(string(id).into());
    }

    pub(super) fn result(&mut self, id: &Value, result: ToolResult) {
        match self.open.iter().position(|open| open == string(id)) {
            Some(at) => drop(self.open.remove(at)),
            None => self.require(false, "a result has no call"),
        }
        self.results.push(result);
    }
}

/// Only Anthropic's format has a flag for errors.
pub(super) fn labelled(text: &str) -> ToolResult {
    let error = text.strip_prefix("Error: ");
    ToolResult { text: error.unwrap_or(text).into(), is_error: error.is_some() }
}
